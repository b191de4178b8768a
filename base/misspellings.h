#pragma once

#include <string>
#include <vector>

namespace sennit {

// A line for each SENNIT_ variable of the environment that is no setting, with the nearest name that is.
std::vector<std::string> misspelled_settings();

}  // namespace sennit
