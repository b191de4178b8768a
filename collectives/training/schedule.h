#pragma once

#include <vector>

#include "collectives/training/problem.h"

// What the planner decides: which tensors travel together, where they are cut, and in which order they go.
namespace sennit::training {

// Tensors laid end to end.
struct Bundle {
  Bytes bytes = 0;  // rounded up to the granule
  Time ready = 0;   // when its last gradient is
  Time tail = 0;    // from its first use to the end of forward
};

struct Fusion {
  // `assignment` gives each tensor's bundle. Bundles must be numbered from 0 in order of first use.
  Fusion(const Problem& problem, std::vector<int> assignment);

  int size() const { return static_cast<int>(bundles.size()); }

  std::vector<int> bundle_of;
  std::vector<Bundle> bundles;
  std::vector<int> by_readiness;  // the bundles that hold any bytes; of those ready together, the first used leads
  Time backward = 0;
  Time forward = 0;
};

struct Block {
  int bundle = 0;
  Bytes offset = 0;
  Bytes bytes = 0;

  bool operator==(const Block&) const = default;
};

enum class Kind { kReduceScatter, kAllGather, kAllReduce, kControl };

constexpr int kNoBlock = -1;
constexpr int kControlPriority = 0;
constexpr int kTopPriority = -1;  // of the other operations

struct Operation {
  Kind kind = Kind::kControl;
  int block = kNoBlock;
  int priority = kControlPriority;  // higher goes first, on a preemptive link

  bool operator==(const Operation&) const = default;
};

struct Schedule {
  std::vector<Block> blocks;
  std::vector<Operation> operations;  // in launch order

  bool operator==(const Schedule&) const = default;
};

// The link time of an operation on `bytes`.
Time duration(const Link& link, Kind kind, Bytes bytes);
Time latency(const Link& link, Kind kind);

// For a plan that comes from outside. Throws unless it is safe to simulate, and moves exactly the problem's bytes.
void check(const Problem& problem, const std::vector<int>& bundle_of, const Schedule& schedule);

}  // namespace sennit::training
