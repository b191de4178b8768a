#pragma once

#include <functional>
#include <list>
#include <mutex>
#include <optional>
#include <thread>

#include "base/error.h"
#include "net/progress/poller.h"

namespace sennit::net {

// Runs calls that may block, away from the endpoint's lock, on threads that exist only while there are any.
class Errands {
 public:
  using Work = std::function<void()>;
  using Sequel = std::function<void(const std::optional<Error>& failure)>;

  explicit Errands(Poller& poller);
  // Waits for the work that has begun, and drops the rest.
  ~Errands();

  // `work` is destroyed, and then `sequel` runs, under the endpoint's lock.
  void run(Work work, Sequel sequel);

 private:
  struct Errand {
    Work work;
    Sequel sequel;
    std::optional<Error> failure;
  };
  struct Runner {
    std::thread thread;
    bool ended = false;
  };

  void serve(Runner& runner);
  void finish();

  std::mutex mutex_;
  std::list<Errand> waiting_;
  std::list<Errand> done_;
  std::list<Runner> runners_;
  Watch bell_;
};

}  // namespace sennit::net
