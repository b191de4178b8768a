#pragma once

#include <vector>

#include "collectives/operation.h"

namespace sennit {

struct Range {
  uint64_t offset = 0;
  uint64_t count = 0;
};

// An all-reduce whose all-gather waits to be released. Each block is a reduce-scatter and an all-gather of their own,
// whose sequence numbers are fixed at the start, so that ranks may release in any order.
class Held : public ListNode<> {
 public:
  // Throws on bad arguments.
  Held(Group& group, const Call& call, uint64_t block_count, int rank, int size);

  Group& group() const { return group_; }
  uint64_t blocks() const { return states_.size(); }
  // This rank's elements of a block. Throws if there is no such block.
  Range part(uint64_t block) const;

  bool on_device() const { return call_.shape.on_device; }

  // The second is for host memory, until it is put on a stream.
  Call reduction(uint64_t block) const;
  Call gathering(uint64_t block, int priority) const;
  const net::Signature& signature() const { return signature_; }

  struct State {
    Operation* reduction = nullptr;  // until it ends
    bool released = false;
  };
  State& state(uint64_t block) { return states_[block]; }

  uint32_t first_sequence = 0;
  uint64_t unreleased = 0;

 private:
  Range range(uint64_t block) const;
  Range part_of_rank(uint64_t block, int rank) const;
  Call shared_call(uint64_t block, Collective collective) const;

  Group& group_;
  Call call_;
  uint64_t block_count_;
  int rank_;
  int size_;
  net::Signature signature_;
  std::vector<State> states_;
};

}  // namespace sennit
