#pragma once

#include <cstdint>
#include <functional>
#include <string>

namespace sennit {

// The settings of the whole process, which is one job among others. The table in settings.cc documents each field.
struct SharingSettings {
  bool arbiter = true;
  std::string directory;
  std::string job;
  double weight = 1;
  uint64_t steps = 0;  // 0: unknown
};

// A bad value counts as unset here, since parse_settings refuses it.
SharingSettings parse_sharing_settings(const std::function<const char*(const char*)>& lookup);

// Set by `sennit run`, to a text that is new each time.
inline constexpr const char* kRunName = "_SENNIT_RUN";

}  // namespace sennit
