#include "tests/simulation/rank.h"

#include <algorithm>

#include "collectives/c_api.h"
#include "tests/simulation/onlooker.h"
#include "tests/simulation/task.h"

namespace sennit::test::simulation {
namespace {

using namespace std::chrono_literals;

net::Host host_of(const Program& program, int rank) {
  int number = program.hosts[rank];
  net::Host host;
  host.name = text("host{}", number);
  host.machine_id = host.host_id = host.kernel_id = number + 1;
  host.cores = host.kernel_cores = 4;
  for (int index = 0; index < program.nics; ++index) {
    net::Nic& nic = host.nics.emplace_back();
    nic.name = text("eth{}", index);
    nic.addresses = {Network::address_of(number, index)};
    nic.speed_mbps = 10'000;
  }
  return host;
}

class Rank {
 public:
  Rank(Job& job, int rank)
      : job_(job), program_(job.program()), dice_(job.world().dice()), rank_(rank), groups_(program_.groups.size()) {}

  void play() {
    start();
    int round = 0;
    for (; round < std::ssize(program_.rounds) && misbehave(round); ++round) {
      split_groups(round);
      job_.reach_round(round);
      post_steps(program_.rounds[round]);
      await_some(round + 1 == std::ssize(program_.rounds));
    }
    if (round < std::ssize(program_.rounds)) close();
    job_.finish();
    close();
    job_.begin("has ended");
  }

 private:
  void start() {
    job_.begin("starts");
    auto member = std::make_unique<Group>(std::make_shared<Engine>(program_.settings, host_of(program_, rank_)));
    if (dice_.one_in(8)) {
      job_.world().spawn(World::running()->process,
                         [&job = job_, id = member->contact().card.id] { look_on(job, id); });
    }
    const std::vector<net::Contact>& contacts = job_.trade_contacts(member->contact());
    job_.reach_round(-1);
    if (job_.judge(c_api::guarded([&] { member->join(contacts, rank_); }))) {
      keep(0, new sennit_group(std::move(member)));
    }
  }

  void keep(size_t index, sennit_group* group) {
    groups_[index] = group;
    if (group != nullptr && !program_.operations_time_out) job_.judge(sennit_group_set_timeout(group, 0));
  }

  void pause(Duration length) { job_.world().sleep_until(job_.world().now() + length); }

  // False if it leaves the job.
  bool misbehave(int round) {
    for (const Mishap& mishap : program_.mishaps) {
      if (mishap.rank != rank_ || mishap.round != round || mishap.kind < Mishap::Kind::kLate) continue;
      job_.begin(text("brings about: {}", describe(mishap)));
      job_.outcome().met_mishap = true;
      pause(mishap.kind == Mishap::Kind::kLate ? mishap.length : mishap.delay);
      if (mishap.kind == Mishap::Kind::kLeave) return false;
      sennit_group* group = groups_[dice_.below(groups_.size())];
      if (mishap.kind == Mishap::Kind::kAbort && group != nullptr) sennit_group_abort(group, kReasonToAbort.data());
    }
    return true;
  }

  void split_groups(int round) {
    for (size_t index = 1; index < groups_.size(); ++index) {
      const GroupPlan& plan = program_.groups[index];
      if (plan.round != round || groups_[plan.parent] == nullptr) continue;
      job_.begin(text("splits off group {}", index));
      auto place = static_cast<int>(std::ranges::find(plan.members, rank_) - plan.members.begin());
      int color = place < std::ssize(plan.members) ? 0 : -1;
      sennit_group* group = nullptr;
      if (job_.judge(sennit_group_split(groups_[plan.parent], color, place, &group))) keep(index, group);
    }
  }

  void post_steps(const std::vector<Step>& steps) {
    std::vector<int> turns;
    turns.reserve(steps.size());
    for (const Step& step : steps) turns.push_back(step.group);
    dice_.shuffle(turns);
    std::vector<size_t> next(groups_.size());
    for (int group : turns) {
      while (steps[next[group]].group != group) ++next[group];
      const Step& step = steps[next[group]++];
      if (groups_[group] == nullptr) continue;
      if (dice_.one_in(4)) pause(dice_.spread(1us, 20ms));
      tasks_.push_back(std::make_unique<Task>(job_, groups_[group], step, rank_));
    }
  }

  // All releases come before any wait for one, since the other ranks may be waiting for them in another order.
  void await_some(bool all) {
    dice_.shuffle(tasks_);
    for (const std::unique_ptr<Task>& task : tasks_) task->release_blocks();
    for (std::unique_ptr<Task>& task : tasks_) {
      if (!all && dice_.one_in(2)) continue;
      task->finish();
      task.reset();
    }
    std::erase(tasks_, nullptr);
  }

  void close() {
    job_.begin("destroys its groups");
    dice_.shuffle(groups_);
    for (sennit_group*& group : groups_) sennit_group_destroy(std::exchange(group, nullptr));
  }

  Job& job_;
  const Program& program_;
  Dice& dice_;
  int rank_;
  std::vector<sennit_group*> groups_;  // null where it is no member
  std::vector<std::unique_ptr<Task>> tasks_;
};

}  // namespace

void play_rank(Job& job, int rank) { Rank(job, rank).play(); }

}  // namespace sennit::test::simulation
