#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <string>

#include "base/clock.h"

namespace sennit::servers {

// The reduction servers that a process does without, by name. All its engines share this, so that a job of many groups
// warns of a server once, and waits for it only now and then. Thread-safe.
class Misses {
 public:
  // It lasts as long as anyone holds it.
  static std::shared_ptr<Misses> of_process();

  // `why` completes "carrying on without the reduction server NAME: ".
  void note(const std::string& name, std::string_view why);
  void forget(const std::string& name);
  bool is_recent(const std::string& name);

 private:
  std::mutex mutex_;
  std::map<std::string, Time> last_missed_;
};

}  // namespace sennit::servers
