#pragma once

#include <optional>
#include <string>

namespace sennit::net {

// The cores in the calling thread's affinity mask.
int cores_in_mask();

// The tightest CPU quota of this process's cgroups (v1 or v2) and their ancestors, in whole cores and at least 1.
// `root` holds proc/ and sys/; it is empty for the real ones.
std::optional<int> cores_in_quota(const std::string& root);

}  // namespace sennit::net
