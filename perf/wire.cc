#include "perf/wire.h"

#include <algorithm>

#include "base/settings.h"
#include "collectives/c_api_internal.h"
#include "perf/team.h"

namespace sennit::perf {
namespace {

// A little over 2^-8, which leaves room for the products of errors.
constexpr double kPerRounding = 0.004;
constexpr double kPerRank = 0x1p-23;

bool has_one_level(const Job& job) {
  int processes = sennit_group_size(job.peers());
  int most_on_a_host = std::ranges::max(Team(job.peers(), 1).gather(0, sennit_internal_ranks_on_host(job.peers())));
  bool one_per_host = most_on_a_host == 1 && job.ranks() == processes;
  return job.ranks() <= kMostRanksRoundedTwice && (most_on_a_host == processes || one_per_host);
}

}  // namespace

bool wire_is_narrow() { return parse_wire_setting(environment) == Wire::kBfloat16; }

WireBound::WireBound(const Job& job, bool own_plans)
    : share_(kPerRounding * (own_plans && has_one_level(job) ? 2 : kMostRoundings) + kPerRank * job.ranks()) {}

double WireBound::for_call(const Call& call) const {
  bool is_sum = call.op == Op::kSum || call.op == Op::kAvg || call.op == Op::kMulSum;
  bool narrowed = traits(call.collective).reduces && is_sum && call.type == DataType::kFloat32 && call.ranks > 1 &&
                  footprint(call) >= kLeastNarrowedBytes;
  return narrowed ? share_ : 0;
}

std::string WireBound::describe() const {
  if (share_ == 0) return "SENNIT_WIRE=bf16 changes nothing here, so every result must be exact";
  return text("SENNIT_WIRE=bf16: float sums from 1 MiB may be off by {:.2g}% of the sum of their terms' magnitudes",
              100 * share_);
}

}  // namespace sennit::perf
