#pragma once

#include <atomic>

#include "membership.h"

// What the overlap layer uses: sums in place of flat tensors, with priorities. They add in rank order, so the results
// do not depend on where the layer cuts its blocks. For the same reason SENNIT_WIRE goes by `sum_bytes`, the size of
// what a block was cut from.
namespace sennit::pytorch {

c10::intrusive_ptr<Work> start_sum(Membership& membership, const at::Tensor& block, int priority, uint64_t sum_bytes);

// A sum whose all-gather waits for `release`.
class HeldSum {
 public:
  HeldSum(std::shared_ptr<Membership> membership, at::Tensor block, int priority, uint64_t sum_bytes);

  // The offset and count of the elements that hold their sums on this rank once `reduced` has ended.
  std::pair<uint64_t, uint64_t> part() const { return part_; }
  c10::intrusive_ptr<Work> reduced() const { return reduced_; }

  // Once, at any time.
  c10::intrusive_ptr<Work> release(int priority);

 private:
  std::shared_ptr<Membership> membership_;
  at::Tensor block_;
  decltype(Job::memory) memory_;
  std::atomic<sennit_held*> held_ = nullptr;  // until released; the group frees it otherwise
  std::pair<uint64_t, uint64_t> part_;
  c10::intrusive_ptr<Work> reduced_;
};

}  // namespace sennit::pytorch
