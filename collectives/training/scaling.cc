#include "collectives/training/scaling.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "collectives/training/ddp.h"
#include "collectives/training/planner.h"

namespace sennit::training {
namespace {

constexpr double kEndless = std::numeric_limits<double>::infinity();
constexpr double kNegligibleWait = 0.05;
constexpr double kNegligibleGain = 0.01;
constexpr double kBandwidthPrecision = 1.02;

// As python/sennit/_overlap/layout.py lays gradients out.
constexpr Bytes kAlignment = 64;
// About where the engine begins to use reduction servers.
constexpr Bytes kLeastServedBytes = Bytes{512} << 10;
// The overlap layer's Python, for each gradient: to send it in backward, and to settle it at its parameter's first use.
constexpr Time kSending = 25'000;
constexpr Time kSettling = 25'000;

Bytes bytes_of(const Profile& profile) {
  Bytes bytes = 0;
  for (const Gradient& gradient : profile.gradients) bytes += gradient.bytes;
  return bytes;
}

// Backward, with `cost` spent on each gradient as it becomes ready.
void slow_backward(Profile& profile, const Cost& cost) {
  std::vector<Gradient*> order(profile.gradients.size());
  std::ranges::transform(profile.gradients, order.rbegin(), [](Gradient& gradient) { return &gradient; });
  std::ranges::stable_sort(order, {}, &Gradient::ready);
  Time spent = 0;
  for (Gradient* gradient : order) {
    spent += cost.of(gradient->bytes);
    gradient->ready += spent;
  }
  profile.backward += spent;
}

// A script under one trainer, on two ranks or more.
class Job {
 public:
  Job(Profile profile, Trainer trainer, int ranks)
      : profile_(std::move(profile)),
        ranks_(ranks),
        trainer_(trainer),
        planned_(trainer == Trainer::kSennit && profile_.overlap != Overlap::kNone),
        carrier_(profile_.on_gpu            ? Carrier::kNccl
                 : trainer == Trainer::kDdp ? Carrier::kGloo
                                            : Carrier::kSennit) {
    // A GPU computes while the host runs Python.
    slow_backward(profile_, {planned_ && !profile_.on_gpu ? kSending : 0, profile_.ddp ? 0 : profile_.copy_per_byte});
  }

  Link link(const Network& network) const {
    Link link = link_on(network, carrier_, ranks_);
    const double share = trainer_ == Trainer::kSennit ? share_sent(profile_, network.wire) : 1;
    if (link.all_reduce) link.all_reduce->per_byte *= share;
    // Under NCCL only all-reduces reach CollNet.
    if (carrier_ == Carrier::kSennit && link.reduce_scatter && link.all_gather) {
      link.reduce_scatter->per_byte *= share;
      link.all_gather->per_byte *= share;
    }
    if (trainer_ == Trainer::kSennit && bytes_of(profile_) >= kLeastServedBytes) add_servers(link, network, ranks_);
    return link;
  }
  Time step(const Link& link) const { return planned_ ? plan(problem(link)).step : ddp_step(profile_, link); }
  Time step_at(Network network, double bandwidth) const {
    network.bandwidth = bandwidth;
    return step(link(network));
  }
  Time transfer(const Network& network) const {
    return link(network).whole().transfer(round_up(bytes_of(profile_), granule()));
  }

  // The most transfer that compute could hide. With norms, only the all-gathers may run after backward.
  Time cover() const {
    if (!defers()) return profile_.backward;
    return profile_.needs_norms ? std::min(profile_.step(), 2 * profile_.backward) : profile_.step();
  }

 private:
  Bytes granule() const { return planned_ ? kAlignment * ranks_ : 1; }
  bool defers() const { return planned_ && profile_.overlap == Overlap::kBoth; }

  // What the overlap layer would give the planner.
  Problem problem(const Link& link) const {
    Problem problem;
    problem.link = link;
    problem.granule = granule();
    std::vector<Gradient> order = profile_.gradients;
    std::ranges::stable_sort(order, {}, &Gradient::used);
    for (const Gradient& gradient : order) {
      problem.tensors.push_back(
          {.bytes = round_up(gradient.bytes, kAlignment), .ready = gradient.ready, .kind = gradient.kind});
    }
    if (defers()) {
      spread_forward(order, problem);
    } else {
      const Cost copy_back = {.per_byte = profile_.copy_per_byte};
      problem.tensors.back().forward = profile_.step() - profile_.backward + copy_back.of(bytes_of(profile_));
    }
    // Backward may go on after its last gradient.
    problem.gap += profile_.backward - std::ranges::max(order, {}, &Gradient::ready).ready;
    return problem;
  }

  // Each parameter is clipped and updated just before its first use.
  void spread_forward(const std::vector<Gradient>& order, Problem& problem) const {
    const Time deferred = profile_.update + (profile_.needs_norms ? profile_.before_update : 0);
    const Cost settling = {profile_.on_gpu ? 0 : kSettling,
                           static_cast<double>(deferred) / static_cast<double>(bytes_of(profile_))};
    for (size_t index = 0; index < order.size(); ++index) {
      const Time next_use = index + 1 < order.size() ? order[index + 1].used : profile_.forward;
      problem.tensors[index].forward = next_use - order[index].used + settling.of(order[index].bytes);
    }
    const Time lead = profile_.after_update + order.front().used;
    problem.needs_norms = profile_.needs_norms;
    if (profile_.needs_norms) {
      // The script gets to this part only once it has the norms.
      problem.tensors.insert(problem.tensors.begin(), {.forward = lead, .kind = -1});
    } else {
      problem.gap = profile_.before_update + lead;
    }
  }

  Profile profile_;
  int ranks_;
  Trainer trainer_;
  bool planned_;
  Carrier carrier_;
};

// `alone` is the step on one rank, and `fastest` that on an endlessly fast link.
Limit limit_of(const Job& job, const Network& network, Time alone, Time step, Time fastest) {
  Link free_link;
  free_link.all_reduce = Cost{};
  const Time compute = job.step(free_link);
  if (compute - alone > std::max<double>(step * kNegligibleWait, step - compute)) return Limit::kOverhead;
  if (step - compute <= step * kNegligibleWait) return Limit::kCompute;
  if (fastest - compute > step - fastest) return Limit::kLatency;
  return job.transfer(network) - job.cover() >= (step - fastest) / 2 ? Limit::kBandwidth : Limit::kLateGradients;
}

double enough_bandwidth(const Job& job, Network network, Time fastest) {
  // It is too little if the bytes take the whole step. Unless padding adds much, it is enough if they take 1%.
  network.bandwidth = 1e6;
  const double longest = fastest * (1 + kNegligibleGain);
  double too_little = network.bandwidth * job.transfer(network) / longest;
  double enough = too_little * (1 + kNegligibleGain) / kNegligibleGain;
  while (job.step_at(network, enough) > longest) too_little = std::exchange(enough, 16 * enough);
  while (enough > too_little * kBandwidthPrecision) {
    const double middle = std::sqrt(too_little * enough);
    (job.step_at(network, middle) <= longest ? enough : too_little) = middle;
  }
  return enough;
}

}  // namespace

void take_out_overlap_layer(Profile& profile) {
  if (profile.on_gpu) return;
  auto shorten = [&](Time& pass, Time Gradient::*moment, Time each) {
    if (pass == 0) return;
    // A host that is faster than the constants must keep some of its compute.
    const double kept = std::max(0.25, 1 - static_cast<double>(each * std::ssize(profile.gradients)) / pass);
    for (Gradient& gradient : profile.gradients) gradient.*moment = std::llround(kept * (gradient.*moment));
    pass = std::max<Time>(std::llround(kept * pass), 1);
  };
  shorten(profile.forward, &Gradient::used, kSettling);
  shorten(profile.backward, &Gradient::ready, kSending);
}

double share_sent(const Profile& profile, Wire wire) {
  Bytes narrowed = 0;
  for (const Gradient& gradient : profile.gradients) narrowed += gradient.float32 ? gradient.bytes : 0;
  if (wire == Wire::kExact || std::cmp_less(narrowed, kLeastNarrowedBytes)) return 1;
  return 1 - static_cast<double>(narrowed) / 2 / static_cast<double>(bytes_of(profile));
}

Time predict_step(const Profile& profile, Trainer trainer, int ranks, const Network& network) {
  return ranks == 1 ? profile.step() : Job(profile, trainer, ranks).step_at(network, network.bandwidth);
}

Prediction predict(const Profile& profile, Trainer trainer, int ranks, const Network& network) {
  if (ranks == 1) return {.step = profile.step()};
  const Job job(profile, trainer, ranks);
  const Time step = job.step_at(network, network.bandwidth);
  const Time fastest = job.step_at(network, kEndless);
  return {.step = step,
          .scaling_factor = static_cast<double>(profile.step()) / static_cast<double>(step),
          .limit = limit_of(job, network, profile.step(), step, fastest),
          .enough_bandwidth = enough_bandwidth(job, network, fastest)};
}

}  // namespace sennit::training
