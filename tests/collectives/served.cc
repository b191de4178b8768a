#include "tests/collectives/served.h"

#include <algorithm>
#include <mutex>

#include "base/split.h"

namespace sennit::test {
namespace {

std::mutex log_mutex;
std::vector<std::string> log_lines;

void keep_line(LogLevel /*level*/, const char* line) {
  std::scoped_lock lock(log_mutex);
  log_lines.emplace_back(line);
}

}  // namespace

Served::Served() {
  log_lines.clear();
  set_log_sink(keep_line, true);
}

Served::~Served() {
  servers_.clear();
  set_log_sink(nullptr);
}

void Served::start_servers(int count, Variables settings, const servers::ServerOptions& options) {
  ScopedEnvironment environment(ranks(1, std::move(settings)).settings);
  for (int i = 0; i < count; ++i) {
    name_server(servers_.emplace_back(std::make_unique<servers::Server>(options))->place().to_string());
  }
}

void Served::name_server(const std::string& place) { append_listed(places_, place); }

JobSpec Served::workers(int size, Variables settings) const {
  settings.insert({{"SENNIT_SERVERS", places_}, {"SENNIT_ALGORITHM", "servers"}});
  return ranks(size, settings);
}

int Served::logged(Words words) {
  std::scoped_lock lock(log_mutex);
  return static_cast<int>(
      std::ranges::count_if(log_lines, [&](const auto& line) -> bool { return mentions(line, words); }));
}

int Served::groups_served() {
  servers_.clear();
  return logged({"no longer serving"}) - logged({"no longer serving", "after 0 parts"});
}

INSTANTIATE_OVER_TRANSPORTS(Served);

}  // namespace sennit::test
