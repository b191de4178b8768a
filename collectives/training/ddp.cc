#include "collectives/training/ddp.h"

#include <algorithm>
#include <map>
#include <numeric>

#include "collectives/training/builder.h"
#include "collectives/training/simulator.h"

namespace sennit::training {

std::vector<Tensor> ddp_buckets(const Profile& profile) {
  const DdpSettings settings = profile.ddp.value_or(DdpSettings{});
  std::vector<Gradient> gradients = profile.gradients;
  if (settings.rebuilds_buckets) {
    std::ranges::reverse(gradients);  // which settles ties
    std::ranges::stable_sort(gradients, {}, &Gradient::ready);
  }

  struct Filling {
    size_t closed = 0;
    std::optional<size_t> open;
  };
  std::map<int, Filling> by_kind;
  std::vector<Tensor> buckets;  // in the order in which they are opened
  std::vector<size_t> closing;
  for (const Gradient& gradient : gradients) {
    Filling& filling = by_kind[gradient.kind];
    if (!filling.open) {
      filling.open = buckets.size();
      buckets.push_back({.kind = gradient.kind});
    }
    Tensor& bucket = buckets[*filling.open];
    bucket.bytes += gradient.bytes;
    bucket.ready = std::max(bucket.ready, gradient.ready);
    if (bucket.bytes >= settings.bucket_bytes[std::min(filling.closed, settings.bucket_bytes.size() - 1)]) {
      closing.push_back(*filling.open);
      filling = {.closed = filling.closed + 1, .open = std::nullopt};
    }
  }
  if (!settings.rebuilds_buckets) return {buckets.rbegin(), buckets.rend()};

  for (const auto& [kind, filling] : by_kind) {
    if (filling.open) closing.push_back(*filling.open);
  }
  std::vector<Tensor> launched(closing.size());
  std::ranges::transform(closing, launched.begin(), [&](size_t index) { return buckets[index]; });
  return launched;
}

Time ddp_step(const Profile& profile, const Link& link) {
  Problem problem;
  problem.tensors = ddp_buckets(profile);
  problem.link.all_reduce = link.whole();
  check(problem);
  std::vector<int> each_alone(problem.tensors.size());
  std::iota(each_alone.begin(), each_alone.end(), 0);
  const Fusion fusion(problem, std::move(each_alone));
  Builder builder(problem, fusion);
  for (int bucket = 0; bucket < fusion.size(); ++bucket) builder.reduce(builder.cut_rest(bucket), Method::kWhole);
  const Schedule schedule = std::move(builder).finish();
  const Timeline timeline = simulate(problem, fusion, schedule);

  const Cost copy = {.per_byte = profile.ddp.value_or(DdpSettings{}).copies_back ? profile.copy_per_byte : 0};
  Time returned = profile.backward;
  for (size_t index = 0; index < schedule.operations.size(); ++index) {
    const Operation& operation = schedule.operations[index];
    if (operation.kind == Kind::kControl) continue;
    returned = std::max(returned, timeline.ends[index]) + copy.of(schedule.blocks[operation.block].bytes);
  }
  return profile.step() + returned - profile.backward;
}

}  // namespace sennit::training
