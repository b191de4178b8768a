#include "collectives/training/two_phases.h"

#include <algorithm>
#include <bit>
#include <optional>

#include "collectives/training/builder.h"

namespace sennit::training {
namespace {

// When a queue of jobs ends, each of which has a time before which it cannot start. Changing one costs O(log jobs).
class Queue {
 public:
  explicit Queue(size_t jobs) : leaves_(std::bit_ceil(jobs)), spans_(2 * leaves_) {}

  void set(size_t position, Time ready, Time work) {
    size_t node = leaves_ + position;
    spans_[node] = {work, ready + work};
    for (node /= 2; node > 0; node /= 2) {
      const Span& first = spans_[2 * node];
      const Span& second = spans_[2 * node + 1];
      spans_[node] = {first.work + second.work, std::max(first.end + second.work, second.end)};
    }
  }

  Time end() const { return spans_[1].end; }

 private:
  struct Span {
    Time work = 0;
    Time end = 0;  // if the link were free for these jobs alone
  };

  size_t leaves_;
  std::vector<Span> spans_;
};

enum class Route { kEarly, kHalves, kLate };

// `bytes` of a bundle take the route, and any others go early.
struct Share {
  Route route = Route::kEarly;
  Bytes bytes = 0;
};

class Placer {
 public:
  Placer(const Problem& problem, const Fusion& fusion, std::vector<Route> routes)
      : problem_(problem), fusion_(fusion), routes_(std::move(routes)), position_(fusion.size()) {
    for (size_t index = 0; index < fusion.by_readiness.size(); ++index) position_[fusion.by_readiness[index]] = index;
  }

  // The earliest start of forward that `place` meets, to a small fraction of the step.
  Time earliest_start() const {
    Time low = fusion_.backward + problem_.gap;
    Time high = low + problem_.link.control;
    for (const Bundle& bundle : fusion_.bundles)
      high += (problem_.link.whole() + problem_.link.scatter()).of(bundle.bytes);
    while (high - low > (high + fusion_.forward) / 4096) {
      Time middle = low + (high - low) / 2;
      if (place(middle)) {
        high = middle;
      } else {
        low = middle + 1;
      }
    }
    return high;
  }

  std::optional<std::vector<Share>> place(Time forward_start) const {
    Queue early(fusion_.by_readiness.size() + 1);
    early.set(fusion_.by_readiness.size(), fusion_.backward, problem_.link.control);
    Time late = 0;
    std::vector<Share> shares(fusion_.size());
    for (int index = 0; index < fusion_.size(); ++index) {
      const Bundle& bundle = fusion_.bundles[index];
      if (bundle.bytes == 0) continue;
      const Time late_room = fusion_.forward - bundle.tail - late;
      auto take = [&](const Share& share) {
        if (share.bytes == 0 || late_work(share) > late_room) return false;
        early.set(position_[index], bundle.ready, early_work(bundle, share));
        shares[index] = share;
        return early.end() <= forward_start;
      };
      auto take_uncut = [&](Route route) { return take({route, bundle.bytes}); };
      auto take_cut = [&](Route route) {
        const Cost cost = late_cost(route);
        return route != Route::kEarly &&
               take({route, round_down(cost.moved_in(late_room - cost.start, bundle.bytes), problem_.granule)});
      };
      if (!std::ranges::any_of(routes_, take_uncut) && !std::ranges::any_of(routes_, take_cut)) return std::nullopt;
      late += late_work(shares[index]);
    }
    return shares;
  }

 private:
  Cost late_cost(Route route) const {
    if (route == Route::kEarly) return {};
    return route == Route::kHalves ? problem_.link.gather() : problem_.link.whole();
  }

  Time late_work(const Share& share) const { return late_cost(share.route).of(share.bytes); }

  Time early_work(const Bundle& bundle, const Share& share) const {
    Bytes whole = share.route == Route::kEarly ? bundle.bytes : bundle.bytes - share.bytes;
    return (whole > 0 ? problem_.link.whole().of(whole) : 0) +
           (share.route == Route::kHalves ? problem_.link.scatter().of(share.bytes) : 0);
  }

  const Problem& problem_;
  const Fusion& fusion_;
  std::vector<Route> routes_;     // in order of preference
  std::vector<size_t> position_;  // of each bundle in the early phase
};

Schedule build(const Problem& problem, const Fusion& fusion, const std::vector<Share>& shares) {
  Builder builder(problem, fusion);
  std::vector<int> scattered(fusion.size(), kNoBlock);
  for (int bundle : fusion.by_readiness) {
    const Share& share = shares[bundle];
    Bytes whole = builder.uncut(bundle) - (share.route == Route::kEarly ? 0 : share.bytes);
    if (whole > 0) builder.reduce(builder.cut(bundle, whole), Method::kWhole);
    if (share.route == Route::kHalves) {
      scattered[bundle] = builder.cut_rest(bundle);
      builder.reduce(scattered[bundle], Method::kHalves);
    }
  }
  for (int bundle = 0; bundle < fusion.size(); ++bundle) {
    if (scattered[bundle] != kNoBlock) builder.gather(scattered[bundle]);
    if (builder.uncut(bundle) > 0) builder.reduce(builder.cut_rest(bundle), Method::kWhole);
  }
  return std::move(builder).finish();
}

std::vector<std::vector<Route>> preferences(const Problem& problem) {
  using enum Route;
  if (problem.needs_norms) {
    if (!problem.link.splits()) return {{kEarly}};
    return {{kEarly, kHalves}, {kHalves, kEarly}};
  }
  if (!problem.link.splits()) return {{kEarly, kLate}, {kLate, kEarly}};
  return {{kEarly, kLate, kHalves}, {kLate, kEarly, kHalves}, {kHalves, kEarly, kLate}};
}

}  // namespace

std::vector<Schedule> in_two_phases(const Problem& problem, const Fusion& fusion) {
  std::vector<Schedule> schedules;
  for (std::vector<Route>& routes : preferences(problem)) {
    Placer placer(problem, fusion, std::move(routes));
    Time start = placer.earliest_start();
    // A slightly later start often saves cuts.
    for (Time delay : {Time{0}, (start + fusion.forward) / 1000}) {
      if (auto shares = placer.place(start + delay)) schedules.push_back(build(problem, fusion, *shares));
    }
  }
  return schedules;
}

}  // namespace sennit::training
