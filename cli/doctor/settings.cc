#include "base/error.h"
#include "base/misspellings.h"
#include "base/valid_settings.h"
#include "cli/doctor/checks.h"

namespace sennit::cli {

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
