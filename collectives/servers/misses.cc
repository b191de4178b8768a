#include "collectives/servers/misses.h"

#include "base/log.h"
#include "base/per_process.h"

namespace sennit::servers {

std::shared_ptr<Misses> Misses::of_process() {
  return shared_in_process<Misses>([] { return std::make_shared<Misses>(); });
}

void Misses::note(const std::string& name, std::string_view why) {
  std::unique_lock lock(mutex_);
  bool is_news = last_missed_.insert_or_assign(name, Clock::now()).second;
  lock.unlock();
  log(is_news ? LogLevel::kWarn : LogLevel::kDebug, "carrying on without the reduction server {}: {}", name, why);
}

void Misses::forget(const std::string& name) {
  std::scoped_lock lock(mutex_);
  last_missed_.erase(name);
}

bool Misses::is_recent(const std::string& name) {
  std::scoped_lock lock(mutex_);
  auto found = last_missed_.find(name);
  return found != last_missed_.end() && Clock::now() < found->second + std::chrono::minutes(1);
}

}  // namespace sennit::servers
