#include "net/sharing/rhythm.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <span>

namespace sennit::net::sharing {
namespace {

// Shorter gaps are those between calls, or between the pieces of one.
constexpr auto kLeastPause = std::chrono::microseconds(250);
// Steps are regular if this many have equal bytes, to within the tolerance, and hold this share of all bytes.
constexpr size_t kLeastEqual = 3;
constexpr double kTolerance = 1.02;
constexpr double kRegularShare = 0.6;
// A step's gradients go in buckets of which the first and last differ. So many bursts, all alike, are steps themselves.
constexpr size_t kStepsBetweenEvaluations = 12;
constexpr double kAllAlikeShare = 0.999;
// Steps that differ by more than this factor are of another phase, such as the job's start.
constexpr uint64_t kOtherPhase = 4;

template <class Number>
Number lower_median(std::span<Number> values) {
  auto middle = values.begin() + (values.size() - 1) / 2;
  std::nth_element(values.begin(), middle, values.end());
  return *middle;
}

}  // namespace

// What comes of ending a step at every pause of some length: the equal steps that hold the most bytes.
struct RhythmLearner::Fit {
  size_t equal = 0;
  uint64_t bytes = 0;  // of the least of them
  double share = 0;    // theirs, of the bytes of all whole steps
};

void RhythmLearner::Steps::add(const Stretch& burst, const Cut& cut) {
  present.pause += burst.pause;
  if (present.runs > 0 && burst.pause >= cut.pause && present.bytes >= cut.bytes - cut.bytes / 10) {
    recent[ended++ % recent.size()] = present;
    present = {};
  }
  present.link += std::max(burst.link, 0.0);
  present.bytes += burst.bytes;
  present.runs += burst.runs;
}

void RhythmLearner::on_busy(Time now) {
  if (busy_) return;
  if (latest_.runs > 0) {
    if (now - since_ < kLeastPause) {
      latest_.link += to_seconds(now - since_);
    } else {
      keep(latest_);
      latest_ = {.pause = to_seconds(now - since_)};
    }
  }
  ++latest_.runs;
  since_ = now;
  busy_ = true;
}

void RhythmLearner::on_idle(Time now) {
  if (!busy_) return;
  latest_.link += to_seconds(now - since_);
  since_ = now;
  busy_ = false;
}

void RhythmLearner::keep(const Stretch& burst) {
  Stretch& slot = bursts_[count_ % kBursts];
  if (count_ >= kBursts) settled_.add(slot, cut_);
  slot = burst;
  if (++count_ < next_search_) return;
  cut_ = find_cut();
  next_search_ = count_ + (count_ - oldest()) / 8;
}

RhythmLearner::Fit RhythmLearner::fit(double pause) const {
  std::array<uint64_t, kBursts> sizes;
  size_t steps = 0;
  uint64_t present = 0;
  double total = 0;
  bool whole = oldest() == 0;
  for (uint64_t i = oldest(); i < count_; ++i) {
    const Stretch& burst = bursts_[i % kBursts];
    if (burst.pause >= pause) {
      if (whole && present > 0) {
        sizes[steps++] = present;
        total += static_cast<double>(present);
      }
      whole = true;
      present = 0;
    }
    present += burst.bytes;
  }

  std::sort(sizes.begin(), sizes.begin() + steps);
  Fit best;
  double held = 0;
  for (size_t first = 0, last = 0; last < steps; ++last) {
    held += static_cast<double>(sizes[last]);
    while (static_cast<double>(sizes[last]) > kTolerance * static_cast<double>(sizes[first])) {
      held -= static_cast<double>(sizes[first++]);
    }
    if (held / total > best.share) best = {.equal = last - first + 1, .bytes = sizes[first], .share = held / total};
  }
  return best;
}

// Tries ever shorter pauses. With no regular steps, each burst counts as one.
RhythmLearner::Cut RhythmLearner::find_cut() const {
  Cut cut;
  Fit chosen;
  double above = INFINITY;
  while (true) {
    double longest = 0;
    for (const Stretch& burst : bursts_) {
      if (burst.pause < above) longest = std::max(longest, burst.pause);
    }
    if (longest == 0) return cut;
    above = longest / std::numbers::sqrt2;

    Fit found = fit(above);
    if (found.equal < kLeastEqual || found.share < kRegularShare) continue;
    bool cleaner = found.share > chosen.share && found.bytes >= chosen.bytes - chosen.bytes / 10;
    bool all_alike = found.share >= kAllAlikeShare && found.bytes * kStepsBetweenEvaluations <= chosen.bytes;
    if (cleaner || all_alike) {
      chosen = found;
      // Well below the pauses seen, for those of later steps may be shorter. The bytes keep a step from ending early.
      cut = {.pause = above / 2, .bytes = found.bytes};
    }
  }
}

Rhythm RhythmLearner::rhythm(Time now) const {
  Steps steps = settled_;
  for (uint64_t i = oldest(); i < count_; ++i) steps.add(bursts_[i % kBursts], cut_);
  Stretch latest = latest_;
  if (busy_) latest.link += to_seconds(now - since_);
  steps.add(latest, cut_);

  constexpr size_t kRecent = std::tuple_size_v<decltype(steps.recent)>;
  std::span recent(steps.recent.data(), std::min<uint64_t>(steps.ended, kRecent));
  std::array<uint64_t, kRecent> sizes{};
  std::ranges::transform(recent, sizes.begin(), &Stretch::bytes);
  // Larger steps count at once, and smaller ones when they are half of all.
  uint64_t usual = 0;
  if (!recent.empty()) {
    usual = sizes[(steps.ended - 1) % kRecent];
    usual = std::max(usual, lower_median(std::span(sizes.data(), recent.size())));
  }
  const Stretch& present = steps.present;
  if (recent.empty() || present.bytes / kOtherPhase > usual) {
    uint64_t run_bytes = present.bytes / std::max<uint64_t>(present.runs, 1);
    return {.link = present.link, .bytes = present.bytes, .run_bytes = run_bytes, .steps = steps.ended};
  }

  std::array<double, kRecent> pauses{};
  std::array<double, kRecent> links{};
  size_t alike = 0;
  uint64_t bytes = 0;
  uint64_t runs = 0;
  for (const Stretch& step : recent) {
    if (step.bytes < usual / kOtherPhase || step.bytes / kOtherPhase > usual) continue;
    pauses[alike] = step.pause;
    links[alike++] = step.link;
    bytes += step.bytes;
    runs += step.runs;
  }
  return {.compute = lower_median(std::span(pauses.data(), alike)),
          .link = lower_median(std::span(links.data(), alike)),
          .bytes = bytes / std::max<size_t>(alike, 1),
          .run_bytes = bytes / std::max<uint64_t>(runs, 1),
          .steps = steps.ended};
}

}  // namespace sennit::net::sharing
