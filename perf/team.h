#pragma once

#include <barrier>
#include <cstddef>
#include <type_traits>
#include <vector>

#include "sennit.h"

namespace sennit::perf {

// Control traffic among `members` threads in each process of a group. Every member makes every call.
class Team {
 public:
  Team(sennit_group* processes, int members) : processes_(processes), members_(members), meeting_(members) {}

  void barrier(int member);

  // `all` gets every member's bytes, by process and then by member.
  void all_gather(int member, const void* mine, size_t bytes, void* all);

  template <class T>
  std::vector<T> gather(int member, const T& mine) {
    static_assert(std::is_trivially_copyable_v<T>);
    std::vector<T> all(size());
    all_gather(member, &mine, sizeof(T), all.data());
    return all;
  }

  size_t size() const { return static_cast<size_t>(sennit_group_size(processes_)) * members_; }

 private:
  void meet();

  sennit_group* processes_;
  int members_;
  std::barrier<> meeting_;
  std::vector<std::byte> local_;
  std::vector<std::byte> gathered_;
};

}  // namespace sennit::perf
