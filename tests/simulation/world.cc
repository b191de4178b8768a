#include "tests/simulation/world.h"

#include <algorithm>

namespace sennit::test::simulation {
namespace {

using namespace std::chrono_literals;

// The engine has process-wide timers. Each world begins after those of the last have run out, so that it cannot tell
// whether it is the first.
constexpr Duration kBetweenWorlds = 10min;
Time last_end;

}  // namespace

World::World(uint64_t seed) : dice_(seed), birth_(last_end + kBetweenWorlds), now_(birth_), progressed_(birth_) {}

World::~World() { last_end = now_; }

Time World::read_clock() {
  now_ += 500ns;
  require_progress();
  return now_;
}

void World::at(Time due, std::function<void()> action) {
  if (due == Time::max()) return;
  events_.push_back({due, serials_++, std::move(action)});
  std::ranges::push_heap(events_, later);
}

Thread& World::spawn(Process& process, std::function<void()> body) {
  Thread& thread = threads_.emplace_back(process, std::move(body));
  ++living_;
  wake(thread);
  return thread;
}

void World::wake(Thread& thread) { set_alarm(thread, now_ + dice_.spread(1us, 100us)); }

void World::set_alarm(Thread& thread, Time due) {
  at(due, [&thread, this, turn = thread.turns] {
    if (thread.turns == turn) give_turn(thread);
  });
}

void World::give_turn(Thread& thread) {
  ++thread.turns;
  if (now_ < thread.process.stopped_until) return set_alarm(thread, thread.process.stopped_until);
  record(thread.process.rank);
  running_ = &thread;
  thread.fiber.resume();
  running_ = nullptr;
  if (!thread.fiber.ended()) return;
  ++thread.turns;
  --living_;
  if (thread.joiner != nullptr) wake(*thread.joiner);
}

void World::sleep_until(Time due) {
  set_alarm(*running_, due);
  running_->fiber.suspend();
}

void World::join(Thread& thread) {
  thread.joiner = running_;
  while (!thread.fiber.ended()) sleep_until(Time::max());
}

void World::run(Duration patience, std::function<void()> on_stuck) {
  patience_ = patience;
  on_stuck_ = std::move(on_stuck);
  while (living_ > 0) {
    if (events_.empty()) return on_stuck_();
    std::ranges::pop_heap(events_, later);
    Event event = std::move(events_.back());
    events_.pop_back();
    now_ = std::max(now_, event.due);
    require_progress();
    event.action();
  }
}

void World::require_progress() const {
  if (now_ - progressed_ > patience_) on_stuck_();
}

void World::record(std::string_view words) { record(std::hash<std::string_view>()(words)); }

}  // namespace sennit::test::simulation
