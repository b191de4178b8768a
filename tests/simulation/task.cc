#include "tests/simulation/task.h"

#include <numeric>
#include <stdexcept>

#include "base/text.h"
#include "tests/collectives/job.h"

namespace sennit::test {

// How a Trial reports. A rank here catches it and goes on.
void give_up(const std::string& why, const char* /*file*/, int /*line*/) { throw std::runtime_error(why); }

void must(sennit_status status, const char* file, int line) {
  if (status != SENNIT_OK) give_up(sennit_last_error(), file, line);
}

namespace simulation {

using namespace std::chrono_literals;
using enum Step::Form;

Task::Task(Job& job, sennit_group* group, const Step& step, int rank) : job_(job), group_(group), step_(step) {
  Dice& dice = job.world().dice();
  Case what = step.what;
  if (step.own_priorities) what.priority = dice.between(-2, 3);
  if (step.dissenter == rank) {
    what.count = what.count > 0 && dice.one_in(2) ? dice.spread(0, what.count - 1) : what.count + 1;
    job.outcome().met_mishap = true;
  }
  if (step.form == kCollective || step.form == kHeld) trial_.emplace(group, what);
  name_ = trial_                ? (step.form == kHeld ? "held " : "") + trial_->describe()
          : step.form == kShift ? text("shift of {} elements by {}", what.count, what.root)
                                : "barrier";
  name_ += text(", in group {} at priority {}", step.group, what.priority);
  job.begin("posts " + name_);
  ++job.posted(step);
  post(what);
}

template <class Start>
void Task::start(Start call) {
  sennit_request* request = nullptr;
  if (job_.judge(call(&request))) return requests_.push_back(request);
  failed_ = true;
}

void Task::post(const Case& what) {
  switch (step_.form) {
    case kCollective: return start([&](sennit_request** request) { return trial_->start(request); });
    case kBarrier:
      return start([&](sennit_request** request) { return sennit_barrier(group_, what.priority, request); });
    case kShift: return post_shift(what);
    case kHeld:
      return start([&](sennit_request** request) {
        return sennit_all_reduce_held(group_, trial_->input(), trial_->output(), what.count,
                                      static_cast<sennit_type>(what.type), static_cast<sennit_op>(what.op),
                                      step_.held_block, what.priority, &held_, request);
      });
  }
}

void Task::post_shift(const Case& what) {
  int rank = sennit_group_rank(group_);
  int size = sennit_group_size(group_);
  int from = (rank + size - what.root) % size;
  auto type = static_cast<sennit_type>(what.type);
  auto tag = static_cast<uint32_t>(what.seed % 2);
  sent_ = random_bytes(mix(what.seed, rank), what.count * size_of(what.type));
  expected_ = random_bytes(mix(what.seed, from), sent_.size());
  received_.resize(sent_.size());
  start([&](sennit_request** request) {
    return sennit_send(group_, sent_.data(), what.count, type, (rank + what.root) % size, tag, what.priority, request);
  });
  start([&](sennit_request** request) {
    return sennit_receive(group_, received_.data(), what.count, type, from, tag, what.priority, request);
  });
}

void Task::release_blocks() {
  if (held_ == nullptr) return;
  Dice& dice = job_.world().dice();
  if (dice.one_in(2)) await_requests();
  std::vector<uint64_t> blocks(sennit_held_blocks(held_));
  std::iota(blocks.begin(), blocks.end(), 0);
  dice.shuffle(blocks);
  job_.begin("releases " + name_);
  for (uint64_t block : blocks) {
    start([&](sennit_request** request) { return sennit_held_release(held_, block, dice.between(-2, 3), request); });
  }
  held_ = nullptr;
}

// Between tests the background thread takes over.
void Task::await_requests() {
  World& world = job_.world();
  job_.begin("waits for " + name_);
  for (sennit_request* request : std::exchange(requests_, {})) {
    sennit_status status = SENNIT_OK;
    int done = 0;
    while (status == SENNIT_OK && done == 0 && world.dice().one_in(2)) {
      world.sleep_until(world.now() + world.dice().spread(1us, 20ms));
      status = sennit_test(request, &done);
    }
    if (status == SENNIT_OK && done == 0) status = sennit_wait(request);
    failed_ |= !job_.judge(status);
  }
}

void Task::finish() {
  await_requests();
  if (!failed_) return check();
  if (trial_ && !trial_->guards_intact()) job_.complain("the failed call wrote outside its output");
}

void Task::check() {
  ++job_.outcome().results_checked;
  if (step_.dissenter) return job_.complain("it succeeded, though the ranks disagree");
  if (step_.form != kShift && job_.posted(step_) < sennit_group_size(group_)) {
    job_.complain("it ended before all ranks had started it");
  }
  if (received_ != expected_) job_.complain("a wrong result");
  try {
    if (trial_) trial_->check();
  } catch (const std::runtime_error& error) {
    job_.complain(text("a wrong result: {}", error.what()));
  }
}

}  // namespace simulation
}  // namespace sennit::test
