#include "collectives/training/planner.h"

#include <algorithm>
#include <limits>
#include <span>

#include "base/error.h"
#include "collectives/training/fixed_orders.h"
#include "collectives/training/fusion.h"
#include "collectives/training/simulator.h"
#include "collectives/training/two_phases.h"
#include "collectives/training/us_byte.h"

namespace sennit::training {
namespace {

// Equal blocks are no smaller than this fraction of all the bytes.
constexpr Bytes kMostEqualBlocks = 1024;
// US-Byte's search is quadratic, so it runs on only this many of its best starting points, and each search schedules at
// most that many bundles over all its trials. A count and not a clock, so that plans repeat.
constexpr size_t kSearches = 6;
constexpr int kSearchEffort = 100'000;

// Operations are never free for the host, even where the link says so. Then a step may be longer by one part in
// kTolerance, if that saves enough of them at this price.
constexpr Time kOperationPrice = 100'000;
constexpr Time kTolerance = 200;

struct Candidate {
  const Fusion* fusion;
  Schedule schedule;
  Time step;

  Time burden() const { return step + kOperationPrice * std::ssize(schedule.operations); }
};

// Keeps those candidates of a scheme that can still win. Of equals, the first entered does.
class Contest {
 public:
  explicit Contest(const Link& link) : tolerant_(link.host == 0) {}

  void enter(Candidate candidate) {
    auto beats = [&](const Candidate& kept) {
      return kept.step <= candidate.step && kept.burden() <= candidate.burden();
    };
    if (std::ranges::any_of(kept_, beats)) return;
    shortest_ = std::min(shortest_, candidate.step);
    kept_.push_back(std::move(candidate));
    std::erase_if(kept_, [&](const Candidate& kept) { return !within_reach(kept.step); });
  }

  bool within_reach(Time step) const { return step - shortest_ <= (tolerant_ ? shortest_ / kTolerance : 0); }
  const Candidate& winner() const { return *std::ranges::min_element(kept_, {}, &Candidate::burden); }

 private:
  bool tolerant_;
  std::vector<Candidate> kept_;
  Time shortest_ = std::numeric_limits<Time>::max();
};

// Enters the candidates of one scheme in a contest.
class Search {
 public:
  // Schedules are made for `problem`, whose link may lack an operation of the real one.
  Search(const Problem& real, const Problem& problem, const Fusions& fusions, Scheme scheme, Contest& contest)
      : real_(real), problem_(problem), fusions_(fusions), scheme_(scheme), contest_(contest) {}

  void run() {
    // Bundles of unequal size make no equal blocks.
    size_t count = scheme_ == Scheme::kEqual ? fusions_.by_size : fusions_.all.size();
    for (const Fusion& fusion : std::span(fusions_.all).first(count)) {
      if (!contest_.within_reach(lower_bound(problem_, fusion))) continue;
      switch (scheme_) {
        case Scheme::kWhole: enter(fusion, whole_when_ready(problem_, fusion)); break;
        case Scheme::kSplit: enter(fusion, gather_after_backward(problem_, fusion)); break;
        case Scheme::kEqual: try_equal_blocks(fusion); break;
        case Scheme::kUnequal: try_unequal_blocks(fusion); break;
      }
    }
    search_orders();
  }

 private:
  struct Lead {
    Time step;
    const Fusion* fusion;
    UsByte us_byte;
  };

  Time enter(const Fusion& fusion, Schedule schedule) {
    Time step = simulate(real_, fusion, schedule).step;
    contest_.enter({&fusion, std::move(schedule), step});
    return step;
  }

  std::vector<Method> methods() const {
    if (!problem_.link.splits()) return {Method::kWhole};
    return {Method::kWhole, Method::kHalves};
  }

  // The bytes that take as long to move as an operation takes to start, as a block size.
  Bytes worth_a_start(Bytes limit) const {
    const Cost whole = problem_.link.whole();
    return round_up(std::max<Bytes>(1, whole.moved_in(whole.start, limit)), problem_.granule);
  }

  void try_equal_blocks(const Fusion& fusion) {
    Bytes largest = problem_.granule;
    Bytes total = 0;
    for (const Bundle& bundle : fusion.bundles) {
      largest = std::max(largest, bundle.bytes);
      total += bundle.bytes;
    }
    const Bytes smallest = std::max(worth_a_start(largest), round_up(total / kMostEqualBlocks, problem_.granule));
    for (Bytes bytes = largest;; bytes = round_up(bytes / 2, problem_.granule)) {
      for (Method method : methods()) enter(fusion, by_first_use(problem_, fusion, bytes, method));
      // A preemptive link gains nothing from a cut.
      if (bytes <= smallest || problem_.link.preemptive) break;
    }
  }

  void try_unequal_blocks(const Fusion& fusion) {
    constexpr Bytes kUncut = std::numeric_limits<Bytes>::max();
    for (Method method : methods()) enter(fusion, by_first_use(problem_, fusion, kUncut, method));
    if (problem_.link.preemptive) return;
    for (Schedule& schedule : in_two_phases(problem_, fusion)) enter(fusion, std::move(schedule));
    for (Method method : methods()) {
      UsByte us_byte(problem_, fusion, method);
      leads_.push_back({enter(fusion, us_byte.schedule(us_byte.forward_order())), &fusion, us_byte});
    }
  }

  void search_orders() {
    std::vector<const Lead*> best;
    best.reserve(leads_.size());
    for (const Lead& lead : leads_) best.push_back(&lead);
    std::ranges::stable_sort(best, {}, &Lead::step);
    best.resize(std::min(best.size(), kSearches));
    for (const Lead* lead : best) {
      int trials = kSearchEffort / std::max(1, lead->fusion->size());
      enter(*lead->fusion, lead->us_byte.schedule(lead->us_byte.search(trials)));
    }
  }

  const Problem& real_;
  const Problem& problem_;
  const Fusions& fusions_;
  Scheme scheme_;
  Contest& contest_;
  std::vector<Lead> leads_;
};

Candidate best_of(const Problem& problem, const Fusions& fusions, Scheme scheme) {
  Contest contest(problem.link);
  Search(problem, problem, fusions, scheme, contest).run();
  // Where two halves move bytes faster than an all-reduce, they may also serve for whole blocks.
  const Link& link = problem.link;
  if (scheme == Scheme::kUnequal && link.splits() &&
      (link.scatter() + link.gather()).per_byte < link.whole().per_byte) {
    Problem halves_only = problem;
    halves_only.link.all_reduce.reset();
    Search(problem, halves_only, fusions, scheme, contest).run();
  }
  return contest.winner();
}

// In the order in which they win a tie: the simplest, unless priorities can adapt to what the model got wrong.
std::vector<Scheme> schemes_to_try(const Link& link, std::optional<Scheme> asked) {
  if (asked) return {*asked == Scheme::kSplit && !link.splits() ? Scheme::kWhole : *asked};
  std::vector<Scheme> schemes(kSchemes.begin(), kSchemes.end());
  if (!link.splits()) std::erase(schemes, Scheme::kSplit);
  if (link.preemptive) std::ranges::reverse(schemes);
  return schemes;
}

}  // namespace

const char* name_of(Scheme scheme) {
  constexpr std::array kNames = {"whole", "split", "equal", "unequal"};
  return kNames[static_cast<size_t>(scheme)];
}

std::optional<Scheme> scheme_named(std::string_view name) {
  if (name == "auto") return std::nullopt;
  for (Scheme scheme : kSchemes) {
    if (name == name_of(scheme)) return scheme;
  }
  fail(Fault::kInvalidArgument, "there is no scheme '{}'; use auto, whole, split, equal or unequal", name);
}

Plan plan(const Problem& problem, std::optional<Scheme> scheme) {
  check(problem);
  const Fusions fusions(problem);
  auto rank = [](Time step, const Schedule& schedule) { return std::pair(step, schedule.operations.size()); };
  Plan best;
  for (Scheme tried : schemes_to_try(problem.link, scheme)) {
    Candidate candidate = best_of(problem, fusions, tried);
    if (best.scores.empty() || rank(candidate.step, candidate.schedule) < rank(best.step, best.schedule)) {
      best.scheme = tried;
      best.step = candidate.step;
      best.bundle_of = candidate.fusion->bundle_of;
      best.schedule = std::move(candidate.schedule);
    }
    best.scores.push_back({tried, candidate.step});
  }
  std::ranges::sort(best.scores, {}, &Score::scheme);
  return best;
}

Time step_under(const Problem& problem, const std::vector<int>& bundle_of, const Schedule& schedule) {
  check(problem);
  check(problem, bundle_of, schedule);
  return simulate(problem, Fusion(problem, bundle_of), schedule).step;
}

}  // namespace sennit::training
