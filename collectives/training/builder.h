#pragma once

#include <vector>

#include "collectives/training/schedule.h"

namespace sennit::training {

// How a block is summed.
enum class Method {
  kWhole,   // in one go: an all-reduce, or on a link without one, both halves back to back
  kHalves,  // a reduce-scatter, and some time later its all-gather
};

// Puts a schedule together in launch order, and follows the clock of an in-order link meanwhile.
class Builder {
 public:
  Builder(const Problem& problem, const Fusion& fusion);

  Bytes uncut(int bundle) const { return fusion_.bundles[bundle].bytes - cut_[bundle]; }
  // Makes a block of the bundle's next bytes, and returns its number.
  int cut(int bundle, Bytes bytes);
  int cut_rest(int bundle) { return cut(bundle, uncut(bundle)); }
  const Block& block(int number) const { return schedule_.blocks[number]; }

  // Adds the block's first operation, or with kWhole all of them.
  void reduce(int block, Method method, int priority = kTopPriority);
  void gather(int block, int priority = kTopPriority) { add({Kind::kAllGather, block, priority}); }

  // When an in-order link has run all that was added.
  Time now() const { return now_; }

  // Adds control where the executor expects it.
  Schedule finish() &&;

 private:
  void add(const Operation& operation);

  const Problem& problem_;
  const Fusion& fusion_;
  Schedule schedule_;
  std::vector<Bytes> cut_;
  Time now_ = 0;
  size_t started_in_backward_ = 0;
  size_t through_last_reduction_ = 0;
};

}  // namespace sennit::training
