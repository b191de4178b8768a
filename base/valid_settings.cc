#include "base/valid_settings.h"

namespace sennit {

Settings valid_settings() {
  Settings settings;
  for (const SettingRow& row : setting_rows()) {
    const char* value = environment(std::string(row.name).c_str());
    Settings with_value = settings;
    if (value != nullptr && row.parse(value, with_value)) settings = with_value;
  }
  return settings;
}

}  // namespace sennit
