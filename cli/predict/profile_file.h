#pragma once

#include <string>
#include <string_view>

#include "collectives/training/profile.h"

namespace sennit::cli {

// The value of a profile's first field. python/sennit/_profile/document.py writes the file.
inline constexpr std::string_view kProfileFormat = "sennit-profile";

struct ProfileFile {
  training::Profile profile;
  std::string overlap_cause;  // outside text
};

// Throws, naming the file and what is wrong with it. Fields that it does not know are ignored.
ProfileFile read_profile(const std::string& path);

}  // namespace sennit::cli
