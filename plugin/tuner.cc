#include "plugin/tuner.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>

namespace sennit::plugin {
namespace {

using abi::Function;

constexpr size_t kKiB = 1024;

struct Rule {
  Function function;
  size_t least_bytes;
  size_t most_bytes;
};

// What goes to CollNet. Everything else is kept off it. A collective may have several rows.
constexpr std::array kRules = {
    // NCCL pads an all-reduce to 32 KiB, and below this size its tree is faster than that.
    Rule{Function::kAllReduce, 2 * kKiB, SIZE_MAX},
    // These save hops but no bytes. NCCL hands them over in rank order, so beyond one window of calls the owners take
    // turns, where the ring keeps every link busy.
    Rule{Function::kAllGather, 0, 256 * kKiB},
    Rule{Function::kReduceScatter, 0, 256 * kKiB},
};

// The algorithms that go through CollNet between nodes, most wanted first.
constexpr std::array kCollNetAlgorithms = {abi::kCollNetChain, abi::kCollNetDirect, abi::kNvls};

constexpr size_t kMostLlBytes = 64 * kKiB;

constexpr size_t kStepsInFlight = 8;
constexpr size_t kLeastChunk = 4 * kKiB;
constexpr size_t kLeastPipelinedChunk = 32 * kKiB;
constexpr size_t kMostChunk = 1024 * kKiB;  // NCCL caps it further, at an eighth of NCCL_BUFFSIZE

bool implements(abi::Algorithm algorithm, Function function) {
  return algorithm != abi::kCollNetChain || function == Function::kAllReduce;
}

// NCCL finds this tuner in the net's library, unless NCCL_TUNER_PLUGIN names it.
bool may_be_the_net(const Lookup& lookup) {
  if (demands_sennit(lookup)) return true;
  if (demands_other_net(lookup)) return false;
  return !names_sennit(value_of(lookup, "NCCL_TUNER_PLUGIN")) || names_sennit(value_of(lookup, "NCCL_NET_PLUGIN"));
}

// Ruling out LL128 alone is no choice of the user's that steering could undo.
bool user_chooses(const Lookup& lookup) {
  return !value_of(lookup, "NCCL_ALGO").empty() ||
         (!value_of(lookup, "NCCL_PROTO").empty() && !holds(lookup, "NCCL_PROTO", "^LL128"));
}

}  // namespace

bool CostTable::available(int algorithm, int protocol) const {
  return algorithm < algorithms_ && protocol < protocols_ && cells_[algorithm * protocols_ + protocol] >= 0;
}

// No two costs are equal, because NCCL's releases break ties differently.
void CostTable::avoid(int algorithm, int protocol) {
  constexpr float kAvoided = 1e30F;
  set(algorithm, protocol, kAvoided * static_cast<float>(1 + algorithm * protocols_ + protocol));
}

// NCCL 2.28 chooses nothing that costs an hour, 3.6e9, or more.
void CostTable::keep_as_last_resort(int algorithm, int protocol) {
  constexpr float kLastResort = 1e8F;
  set(algorithm, protocol, kLastResort * static_cast<float>(1 + algorithm * protocols_ + protocol));
}

void CostTable::set(int algorithm, int protocol, float cost) {
  if (available(algorithm, protocol)) cells_[algorithm * protocols_ + protocol] = cost;
}

Tuner::Tuner(size_t nodes, const Lookup& lookup)
    : may_be_the_net_(may_be_the_net(lookup)),
      is_the_net_(demands_sennit(lookup)),
      steers_(nodes > 1 && may_be_the_net_ && !user_chooses(lookup)),
      narrows_(nodes > 1 && may_be_the_net_ && parse_wire_setting(lookup) == Wire::kBfloat16) {}

bool Tuner::must_stay_exact(Function function, size_t bytes) const {
  return narrows_ && function == Function::kAllReduce && bytes < kLeastNarrowedBytes;
}

bool Tuner::wants_collnet(Function function, size_t bytes) const {
  if (must_stay_exact(function, bytes)) return false;
  return steers_ && std::ranges::any_of(kRules, [&](const Rule& rule) {
           return rule.function == function && bytes >= rule.least_bytes && bytes <= rule.most_bytes;
         });
}

bool Tuner::steer(Function function, size_t bytes, CostTable costs) const {
  auto available = [&](abi::Algorithm algorithm) { return costs.available(algorithm, abi::kSimple); };
  // This is about results, so it holds even where the tuner otherwise yields to the user.
  if (must_stay_exact(function, bytes)) {
    for (abi::Algorithm algorithm : kCollNetAlgorithms) costs.keep_as_last_resort(algorithm, abi::kSimple);
  }
  // Where sennit has stepped aside for RDMA, LL128 is worth keeping. An available CollNet shows that it has not.
  if (!steers_ || !(is_the_net_ || std::ranges::any_of(kCollNetAlgorithms, available))) return false;
  for (int algorithm = 0; algorithm < costs.algorithms(); ++algorithm) costs.avoid(algorithm, abi::kLl128);

  bool wanted = wants_collnet(function, bytes);
  bool chosen = false;
  for (abi::Algorithm algorithm : kCollNetAlgorithms) {
    for (int protocol = 0; protocol < abi::kProtocols; ++protocol) costs.avoid(algorithm, protocol);
    if (wanted && !chosen && available(algorithm) && implements(algorithm, function)) {
      costs.prefer(algorithm, abi::kSimple);
      chosen = true;
    }
  }
  return chosen;
}

// NCCL 2.21 does not check the answer, so it names only algorithms that are sure to exist.
std::optional<Choice> Tuner::choose(Function function, size_t bytes, bool collnet_available) const {
  bool has_rule = std::ranges::find(kRules, function, &Rule::function) != kRules.end();
  if (!steers_ || !collnet_available || !has_rule) return std::nullopt;
  bool all_reduce = function == Function::kAllReduce;
  if (wants_collnet(function, bytes)) {
    return all_reduce ? std::optional(Choice{abi::kCollNetChain, abi::kSimple}) : std::nullopt;
  }
  if (bytes > kMostLlBytes) return Choice{abi::kRing, abi::kSimple};
  return Choice{all_reduce ? abi::kTree : abi::kRing, abi::kLl};
}

// The smallest power of two that has the whole collective in flight at once, or as much of it as can be.
// Direct and NVLS divide their data among heads, whose number the tuner is not told.
std::optional<size_t> Tuner::chunk_bytes(size_t bytes, int algorithm, int channels) const {
  if (!may_be_the_net_ || algorithm != abi::kCollNetChain || channels < 1) return std::nullopt;
  size_t per_channel = std::bit_ceil(std::clamp(bytes / channels, kLeastChunk, kStepsInFlight * kMostChunk));
  return std::max(per_channel / kStepsInFlight, std::min(per_channel, kLeastPipelinedChunk));
}

}  // namespace sennit::plugin
