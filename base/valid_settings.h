#pragma once

#include "base/settings.h"

namespace sennit {

// The environment's settings without the bad values, for carrying on far enough to report one.
Settings valid_settings();

}  // namespace sennit
