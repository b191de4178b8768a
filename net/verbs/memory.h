#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <mutex>

#include "net/verbs/registration_cache.h"

namespace sennit::net::verbs {

// All the memory of others that an endpoint's ports may touch: what callers have promised to keep, and a cache of the
// rest.
class Memory final : public Pinner {
 public:
  // Promised memory is registered at once with the first `own` ports, and a GPU's with the first `direct`.
  Memory(const Ports& ports, size_t own, size_t direct) : ports_(ports), own_(own), direct_(direct), cache_(ports) {}

  // As Endpoint::pin. Needs no lock.
  std::shared_ptr<Pinned> pin_lasting(const LastingMemory& memory);

  std::shared_ptr<Pinned> pin(const std::byte* data, size_t bytes) override;
  RegistrationCache& cache() { return cache_; }

 private:
  // NCCL registers one buffer many times and may free it after the first release, so that ends the sharing.
  struct Lasting {
    Lasting(const Ports& ports, const LastingMemory& memory) : registration(ports, memory) {}
    Registration registration;
    std::atomic<bool> released{false};
  };

  std::shared_ptr<Lasting> find_lasting(const std::byte* data, size_t bytes);
  std::shared_ptr<Lasting> add_lasting(const LastingMemory& memory);

  const Ports& ports_;
  size_t own_;
  size_t direct_;
  RegistrationCache cache_;
  std::mutex mutex_;
  std::map<uintptr_t, std::weak_ptr<Lasting>> lasting_;  // by first address
};

}  // namespace sennit::net::verbs
