#include "bench/sharing/simulation/cluster.h"

#include <algorithm>
#include <functional>
#include <queue>
#include <set>
#include <tuple>

namespace sennit::bench::simulation {
namespace {

// Less of a link than this is an error of rounding.
constexpr double kNothing = 1e-9;

class Cluster {
 public:
  Cluster(std::span<const Job> jobs, Order& order, double least_share)
      : jobs_(jobs), order_(order), least_share_(least_share), states_(jobs.size()), ends_(jobs.size()) {
    for (size_t job = 0; job < jobs.size(); ++job) {
      for (int host : jobs[job].hosts) links_.resize(std::max<size_t>(links_.size(), host + 1));
      ends_[job] = jobs[job].arrival;
      if (jobs[job].steps > 0) expect(job, jobs[job].arrival + jobs[job].compute);
    }
  }

  std::vector<double> run() {
    while (!events_.empty()) {
      auto [time, job, version] = events_.top();
      events_.pop();
      if (version != states_[job].version) continue;
      now_ = time;
      states_[job].sending ? end_sending(job) : begin_sending(job);
      share_around(job);
    }
    return ends_;
  }

 private:
  struct State {
    std::vector<int> hosts;  // whose links can limit it
    bool sending = false;
    uint64_t steps = 0;
    Place place;
    double left = 0;  // of the step's link time, at `since`
    double since = 0;
    double rate = 0;
    double next_rate = 0;
    uint64_t version = 0;  // of its one event that still holds
    uint64_t visit = 0;
  };
  struct Link {
    std::set<size_t> users;
    std::vector<size_t> senders;
    double spare = 1;
    int rising = 0;
    uint64_t visit = 0;
  };
  using Event = std::tuple<double, size_t, uint64_t>;

  void expect(size_t job, double time) { events_.emplace(time, job, ++states_[job].version); }

  // Only for speed: a link cannot limit anything if all of its jobs also meet on a neighbouring one.
  void find_bottlenecks() {
    for (const Link& link : links_) {
      for (size_t job : link.users) states_[job].hosts.clear();
    }
    for (size_t host = 0; host < links_.size(); ++host) {
      Link& link = links_[host];
      link.senders.clear();
      if (host > 0 && std::ranges::includes(links_[host - 1].users, link.users)) continue;
      const Link& next = links_[std::min(host + 1, links_.size() - 1)];
      if (next.users.size() > link.users.size() && std::ranges::includes(next.users, link.users)) continue;
      for (size_t job : link.users) {
        states_[job].hosts.push_back(static_cast<int>(host));
        if (states_[job].sending) link.senders.push_back(job);
      }
    }
  }

  void begin_sending(size_t job) {
    State& state = states_[job];
    if (state.steps == 0) {
      for (int host : jobs_[job].hosts) links_[host].users.insert(job);
      find_bottlenecks();
    }
    state.sending = true;
    state.place = order_.on_send(job, now_);
    state.left = jobs_[job].link;
    state.rate = 0;
    for (int host : states_[job].hosts) links_[host].senders.push_back(job);
  }

  void end_sending(size_t job) {
    State& state = states_[job];
    state.sending = false;
    order_.on_sent(job, now_);
    for (int host : states_[job].hosts) std::erase(links_[host].senders, job);
    ends_[job] = now_;
    if (++state.steps < jobs_[job].steps) return expect(job, now_ + jobs_[job].compute);
    // The bottlenecks still hold, though some may no longer be needed.
    for (int host : jobs_[job].hosts) links_[host].users.erase(job);
  }

  // The sending jobs that a chain of shared links joins to this one. No other rate can change.
  void gather(size_t origin) {
    ++visit_;
    joined_.clear();
    auto visit_links = [&](size_t job) {
      for (int host : states_[job].hosts) {
        Link& link = links_[host];
        if (std::exchange(link.visit, visit_) == visit_) continue;
        link.spare = 1;
        for (size_t sender : link.senders) {
          if (std::exchange(states_[sender].visit, visit_) != visit_) joined_.push_back(sender);
        }
      }
    };
    visit_links(origin);
    for (size_t i = 0; i < joined_.size(); ++i) visit_links(joined_[i]);  // NOLINT(modernize-loop-convert): it grows
  }

  void grant(size_t job, double share) {
    states_[job].next_rate += share;
    for (int host : states_[job].hosts) links_[host].spare -= share;
  }

  // Max-min fairness: the rates rise together, and each stops when one of its links is full.
  void fill(std::span<size_t> rising) {
    while (!rising.empty()) {
      for (size_t job : rising) {
        for (int host : states_[job].hosts) ++links_[host].rising;
      }
      double rise = 1;
      for (size_t job : rising) {
        for (int host : states_[job].hosts) {
          Link& link = links_[host];
          if (link.rising > 0) rise = std::min(rise, link.spare / std::exchange(link.rising, 0));
        }
      }
      for (size_t job : rising) grant(job, rise > kNothing / 1024 ? rise : 0);
      auto stopped = std::partition(rising.begin(), rising.end(), [&](size_t job) {
        return std::ranges::all_of(states_[job].hosts, [&](int host) { return links_[host].spare > kNothing; });
      });
      rising = rising.first(stopped - rising.begin());
    }
  }

  void share_around(size_t origin) {
    gather(origin);
    for (size_t job : joined_) {
      size_t crowd = 1;
      for (int host : states_[job].hosts) crowd = std::max(crowd, links_[host].senders.size());
      states_[job].next_rate = 0;
      grant(job, std::min(least_share_, 1 / static_cast<double>(crowd)));
    }
    auto place = [&](size_t job) { return states_[job].place; };
    std::ranges::sort(joined_, {}, place);
    for (auto first = joined_.begin(); first != joined_.end();) {
      auto last = std::ranges::upper_bound(first, joined_.end(), place(*first), {}, place);
      fill({first, last});
      first = last;
    }
    for (size_t job : joined_) change_rate(job);
  }

  void change_rate(size_t job) {
    State& state = states_[job];
    if (state.next_rate == state.rate) return;
    state.left -= (now_ - state.since) * state.rate;
    state.since = now_;
    state.rate = state.next_rate;
    // A job that ends at the very moment it is pre-empted has ended.
    if (state.left < kNothing) {
      expect(job, now_);
    } else if (state.rate > 0) {
      expect(job, now_ + state.left / state.rate);
    } else {
      ++state.version;
    }
  }

  std::span<const Job> jobs_;
  Order& order_;
  double least_share_;
  std::vector<State> states_;
  std::vector<double> ends_;
  std::vector<Link> links_;
  std::priority_queue<Event, std::vector<Event>, std::greater<>> events_;
  std::vector<size_t> joined_;
  uint64_t visit_ = 0;
  double now_ = 0;
};

}  // namespace

std::vector<double> run(std::span<const Job> jobs, Order& order, double least_share) {
  return Cluster(jobs, order, least_share).run();
}

double mean_completion(std::span<const Job> jobs, std::span<const double> ends) {
  double sum = 0;
  for (size_t job = 0; job < jobs.size(); ++job) sum += ends[job] - jobs[job].arrival;
  return sum / static_cast<double>(jobs.size());
}

}  // namespace sennit::bench::simulation
