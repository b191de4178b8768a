#include "net/progress/errands.h"

#include <sys/eventfd.h>

#include <algorithm>

#include "base/thread.h"

namespace sennit::net {
namespace {

constexpr int kMostRunners = 8;

}  // namespace

Errands::Errands(Poller& poller)
    : bell_(poller, new_event_descriptor(), Watch::Pace::kRare, [this](uint32_t) { finish(); }) {}

Errands::~Errands() {
  std::list<Errand> dropped;
  {
    std::scoped_lock lock(mutex_);
    dropped.swap(waiting_);
  }
  for (Runner& runner : runners_) runner.thread.join();
}

void Errands::run(Work work, Sequel sequel) {
  std::scoped_lock lock(mutex_);
  if (std::ranges::count(runners_, false, &Runner::ended) < kMostRunners) {
    std::list<Runner> added(1);
    added.front().thread = start_thread("sennit-errand", [this, &runner = added.front()] { serve(runner); });
    runners_.splice(runners_.end(), added);
  }
  waiting_.push_back({std::move(work), std::move(sequel), std::nullopt});
}

void Errands::serve(Runner& runner) {
  std::unique_lock lock(mutex_);
  while (!waiting_.empty()) {
    std::list<Errand> taken;
    taken.splice(taken.end(), waiting_, waiting_.begin());
    lock.unlock();
    try {
      taken.front().work();
    } catch (...) {
      taken.front().failure = current_error();
    }
    lock.lock();
    done_.splice(done_.end(), taken);
    eventfd_write(bell_.get(), 1);
  }
  runner.ended = true;
  eventfd_write(bell_.get(), 1);
}

void Errands::finish() {
  eventfd_t rings = 0;
  eventfd_read(bell_.get(), &rings);
  std::list<Errand> done;
  {
    std::scoped_lock lock(mutex_);
    done.swap(done_);
    std::erase_if(runners_, [](Runner& runner) {
      if (runner.ended) runner.thread.join();
      return runner.ended;
    });
  }
  for (Errand& errand : done) {
    errand.work = nullptr;
    errand.sequel(errand.failure);
  }
}

}  // namespace sennit::net
