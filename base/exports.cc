#include "base/exports.h"

#include "base/error.h"
#include "base/settings.h"

namespace sennit {
namespace {

void give_fields(const Settings& settings, sennit_internal_take_field take) {
  auto give = [&](const char* name, const auto& value) { take(name, text("{}", value).c_str()); };
  give("log", kLogNames.at(static_cast<size_t>(settings.log_level)));
  give("deterministic", settings.deterministic);
  give("has_servers", !settings.servers.empty());
  give("wire", name_of(settings.wire));
  give("serve_gloo", settings.serve_gloo);
  give("overlap", kOverlapNames.at(static_cast<size_t>(settings.overlap)));
  give("plan", kPlanNames.at(static_cast<size_t>(settings.plan)));
  give("verify", settings.verify_steps);
  give("trace", settings.trace);
}

}  // namespace
}  // namespace sennit

void sennit_internal_read_settings(sennit_internal_take_field take) noexcept {
  try {
    sennit::give_fields(sennit::read_settings(), take);
  } catch (const std::exception& error) {
    take("error", error.what());
  }
}

void sennit_internal_log(int level, const char* line) noexcept {
  sennit::log_line(static_cast<sennit::LogLevel>(level), line);
}
