#include "bench/sharing/simulation/orders.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "net/sharing/policy.h"

namespace sennit::bench::simulation {
namespace {

namespace sharing = net::sharing;

constexpr double kBytesPerSecond = 1.25e9;
// Smaller gains are errors of rounding.
constexpr double kGain = 1 - 1e-9;

uint64_t bytes_of(const Job& job) { return std::llround(job.link * kBytesPerSecond); }

class Fair final : public Order {
 public:
  Place on_send(size_t /*job*/, double /*now*/) override { return {}; }
};

class Fixed final : public Order {
 public:
  explicit Fixed(const Ranking& ranking) : places_(ranking.size()) {
    for (size_t place = 0; place < ranking.size(); ++place) places_[ranking[place]] = place;
  }
  Place on_send(size_t job, double /*now*/) override { return {0, places_[job]}; }

 private:
  std::vector<size_t> places_;
};

class Sennit final : public Order {
 public:
  Sennit(std::span<const Job> jobs, Lengths lengths) : jobs_(jobs), lengths_(lengths), minds_(jobs.size()) {}

  Place on_send(size_t job, double now) override {
    Mind& mind = minds_[job];
    mind.began = now;
    mind.learner.on_busy(time_of(now));
    mind.learner.on_sent(bytes_of(jobs_[job]));
    mind.ranker.update(mind.learner.rhythm(time_of(now)),
                       {.steps = lengths_ == Lengths::kDeclared ? jobs_[job].steps : 0});
    return {mind.ranker.level(), job};
  }

  void on_sent(size_t job, double now) override {
    Mind& mind = minds_[job];
    mind.learner.on_yielded(from_seconds(now - mind.began - jobs_[job].link));
    mind.learner.on_idle(time_of(now));
  }

 private:
  struct Mind {
    sharing::RhythmLearner learner;
    sharing::Ranker ranker;
    double began = 0;
  };

  static Time time_of(double seconds) { return Time(from_seconds(seconds)); }

  std::span<const Job> jobs_;
  Lengths lengths_;
  std::vector<Mind> minds_;
};

double mean_under(std::span<const Job> jobs, const Ranking& ranking) {
  Fixed order(ranking);
  return mean_completion(jobs, run(jobs, order));
}

}  // namespace

std::unique_ptr<Order> fair() { return std::make_unique<Fair>(); }

std::unique_ptr<Order> fixed(const Ranking& ranking) { return std::make_unique<Fixed>(ranking); }

Ranking rank_by(std::span<const Job> jobs, const std::function<double(const Job&)>& index) {
  Ranking ranking(jobs.size());
  std::iota(ranking.begin(), ranking.end(), 0);
  std::ranges::sort(ranking, {}, [&](size_t job) { return Place{index(jobs[job]), job}; });
  return ranking;
}

Ranking after_swaps(std::span<const Job> jobs) {
  Ranking ranking = rank_by(jobs, link_in_all);
  double least = mean_under(jobs, ranking);
  for (bool swapped = true; std::exchange(swapped, false);) {
    for (size_t i = 1; i < ranking.size(); ++i) {
      std::swap(ranking[i - 1], ranking[i]);
      if (double mean = mean_under(jobs, ranking); mean < least * kGain) {
        least = mean;
        swapped = true;
      } else {
        std::swap(ranking[i - 1], ranking[i]);
      }
    }
  }
  return ranking;
}

Ranking best_ranking(std::span<const Job> jobs) {
  Ranking ranking(jobs.size());
  std::iota(ranking.begin(), ranking.end(), 0);
  Ranking best;
  double least = INFINITY;
  do {
    if (double mean = mean_under(jobs, ranking); mean < least * kGain) {
      least = mean;
      best = ranking;
    }
  } while (std::ranges::next_permutation(ranking).found);
  return best;
}

Ranking sennit_ranking(std::span<const Job> jobs) {
  return rank_by(jobs, [](const Job& job) {
    sharing::Ranker ranker;
    ranker.update({.compute = job.compute, .link = job.link, .bytes = bytes_of(job), .run_bytes = bytes_of(job)},
                  {.steps = job.steps});
    return ranker.level();
  });
}

std::unique_ptr<Order> sennit_order(std::span<const Job> jobs, Lengths lengths) {
  return std::make_unique<Sennit>(jobs, lengths);
}

}  // namespace sennit::bench::simulation
