#include "perf/collective.h"

#include <algorithm>
#include <array>

#include "perf/failure.h"
#include "perf/traffic.h"

namespace sennit::perf {
namespace {

constexpr uint64_t kShareAlignment = 16;

constexpr std::array<CollectiveTraits, 11> kTraits = {{
    {.name = "all_reduce", .reduces = true},
    {.name = "reduce", .reduces = true, .rooted = true},
    {.name = "broadcast", .rooted = true},
    {.name = "all_gather", .whole_output = true},
    {.name = "gather", .whole_output = true, .rooted = true},
    {.name = "reduce_scatter", .whole_input = true, .reduces = true},
    {.name = "scatter", .whole_input = true, .rooted = true},
    {.name = "alltoall", .whole_input = true, .whole_output = true, .checked_in_place = false},
    {.name = "alltoallv", .whole_input = true, .whole_output = true, .checked_in_place = false},
    {.name = "sendrecv", .checked_in_place = false},
    {.name = "hypercube", .whole_output = true},
}};

bool has_shares(Collective collective) { return traits(collective).whole_input || traits(collective).whole_output; }

}  // namespace

const CollectiveTraits& traits(Collective collective) { return kTraits.at(static_cast<size_t>(collective)); }

Collective collective_named(std::string_view name) {
  const auto* found = std::ranges::find(kTraits, name, &CollectiveTraits::name);
  if (found == kTraits.end()) stop(Exit::kInternal, "built for the unknown collective '{}'", name);
  return static_cast<Collective>(found - kTraits.begin());
}

std::string_view type_name(DataType type) {
  switch (type) {
    case DataType::kFloat16: return "half";
    case DataType::kFloat32: return "float";
    case DataType::kFloat64: return "double";
    default: return name_of(type);
  }
}

std::string_view op_name(Op op) { return op == Op::kMulSum ? "mulsum" : name_of(static_cast<ReduceOp>(op)); }

std::string_view op_column(Collective collective, Op op) {
  if (traits(collective).reduces || collective == Collective::kSendReceive) return op_name(op);
  return collective == Collective::kHypercube ? "" : "none";
}

uint64_t count_for(Collective collective, uint64_t size, DataType type, int ranks) {
  uint64_t count = size / size_of(type);
  if (!has_shares(collective)) return count;
  uint64_t multiple = kShareAlignment / size_of(type);
  return count / ranks / multiple * multiple;
}

uint64_t footprint(const Call& call) {
  if (call.collective == Collective::kAllToAllV) return call.traffic->largest_total();
  return call.bytes() * (has_shares(call.collective) ? call.ranks : 1);
}

void place_within(Call& call, std::byte* buffer) {
  const CollectiveTraits& shape = traits(call.collective);
  std::byte* share = buffer + (shape.whole_input != shape.whole_output ? call.rank * call.bytes() : 0);
  call.input = shape.whole_input ? buffer : share;
  call.output = shape.whole_output ? buffer : share;
}

Bandwidth bandwidth(const Call& call, uint64_t bytes, double seconds) {
  double others = (call.ranks - 1.0) / call.ranks;
  double rate = static_cast<double>(bytes) / seconds / 1e9;
  if (call.collective == Collective::kHypercube) return {rate * others, rate * others};
  if (call.collective == Collective::kAllReduce) return {rate, rate * 2 * others};
  return {rate, has_shares(call.collective) ? rate * others : rate};
}

}  // namespace sennit::perf
