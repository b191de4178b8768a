#include "perf/team.h"

#include <algorithm>

#include "perf/failure.h"

namespace sennit::perf {

void Team::meet() {
  if (members_ > 1) meeting_.arrive_and_wait();
}

void Team::barrier(int member) {
  meet();
  if (member == 0) check(sennit_barrier(processes_, 0, nullptr));
  meet();
}

void Team::all_gather(int member, const void* mine, size_t bytes, void* all) {
  if (member == 0) local_.resize(bytes * members_);
  meet();
  std::copy_n(static_cast<const std::byte*>(mine), bytes, local_.data() + bytes * member);
  meet();
  if (member == 0) {
    gathered_.resize(bytes * size());
    check(sennit_all_gather(processes_, local_.data(), gathered_.data(), local_.size(), SENNIT_UINT8, 0, nullptr));
  }
  meet();
  std::ranges::copy(gathered_, static_cast<std::byte*>(all));
}

}  // namespace sennit::perf
