#include "base/error.h"
#include "base/misspellings.h"
#include "cli/doctor/checks.h"

namespace sennit::cli {
namespace {

Settings valid_settings() {
  Settings settings;
  for (const SettingRow& row : setting_rows()) {
    const char* value = environment(std::string(row.name).c_str());
    Settings with_value = settings;
    if (value != nullptr && row.parse(value, with_value)) settings = with_value;
  }
  return settings;
}

}  // namespace

Settings check_settings(Findings& findings) {
  for (const std::string& line : misspelled_settings()) findings.push_back({Level::kWarning, "settings", line});
  try {
    Settings settings = parse_settings(environment);
    for (const Settings::Remark& remark : settings.remarks)
      findings.push_back({Level::kWarning, "settings", remark.line});
    return settings;
  } catch (const Error& error) {
    findings.push_back({Level::kError, "settings", error.what()});
    return valid_settings();
  }
}

}  // namespace sennit::cli
