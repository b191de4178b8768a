#pragma once

#include <map>
#include <memory>

#include "base/list.h"
#include "net/verbs/mapping_watch.h"
#include "net/verbs/registration.h"

namespace sennit::net::verbs {

// Keeps the registrations of memory that may be unmapped at any time after its transfer, for as long as the kernel
// reports no change to it. Memory that cannot be watched is registered anew for each transfer.
class RegistrationCache {
 public:
  explicit RegistrationCache(const Ports& ports);

  // Null if the memory must not be pinned.
  std::shared_ptr<Registration> find_or_add(const std::byte* data, size_t bytes);

  // Lets go of pages that the program has freed.
  void tick();

  // Drops what no transfer uses. True if there was any.
  bool make_room();

 private:
  struct Entry : ListNode<> {
    std::shared_ptr<Registration> registration;
  };

  void start_watch();
  void catch_up();
  Entry* find(const std::byte* data, size_t bytes);
  void trim(size_t bytes_to_come);

  const Ports& ports_;
  bool started_ = false;
  std::shared_ptr<MappingWatch> watch_;
  uint64_t cursor_ = 0;
  uint64_t most_bytes_ = UINT64_MAX;
  List<Entry> by_use_;                  // least recent first
  std::map<uintptr_t, Entry> entries_;  // by first address. They may overlap
  size_t longest_ = 0;
};

}  // namespace sennit::net::verbs
