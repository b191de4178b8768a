#pragma once

#include <cstddef>
#include <optional>

#include "plugin/abi/tuner.h"
#include "plugin/policy.h"

namespace sennit::plugin {

// NCCL's predicted microseconds per algorithm and protocol. A negative cell is unavailable, and must stay so.
class CostTable {
 public:
  CostTable(float* cells, int algorithms, int protocols)
      : cells_(cells), algorithms_(algorithms), protocols_(protocols) {}

  int algorithms() const { return algorithms_; }
  bool available(int algorithm, int protocol) const;

  // These leave an unavailable cell alone. NCCL may fail a call rather than choose an avoided cell.
  void prefer(int algorithm, int protocol) { set(algorithm, protocol, 0); }
  void avoid(int algorithm, int protocol);
  // For a small call: it is chosen only if there is no other.
  void keep_as_last_resort(int algorithm, int protocol);

 private:
  void set(int algorithm, int protocol, float cost);

  float* cells_;
  int algorithms_;
  int protocols_;
};

struct Choice {
  abi::Algorithm algorithm;
  abi::Protocol protocol;

  bool operator==(const Choice&) const = default;
};

// Ranks that choose differently hang. So every answer depends only on the arguments, the node count, the signs of the
// costs, NCCL's variables and SENNIT_WIRE: never on a measurement, the host, or what the net has done in this process.
class Tuner {
 public:
  Tuner(size_t nodes, const Lookup& lookup);

  // Whether the rule sends this collective to CollNet, where that is available.
  bool wants_collnet(abi::Function function, size_t bytes) const;

  // Returns whether it chose CollNet.
  bool steer(abi::Function function, size_t bytes, CostTable costs) const;

  // For v2, which has no costs. Empty leaves the choice to NCCL.
  std::optional<Choice> choose(abi::Function function, size_t bytes, bool collnet_available) const;

  // Bytes per channel and step. Empty keeps NCCL's.
  std::optional<size_t> chunk_bytes(size_t bytes, int algorithm, int channels) const;

 private:
  // Whether CollNet would round an all-reduce that is too small for that.
  bool must_stay_exact(abi::Function function, size_t bytes) const;

  bool may_be_the_net_;  // the variables do not rule out that sennit carries the traffic between nodes
  bool is_the_net_;      // they prove it
  bool steers_;
  bool narrows_;  // sennit's CollNet, if it is in use, has a 16-bit wire
};

}  // namespace sennit::plugin
