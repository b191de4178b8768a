#pragma once

#include <string>

#include "cli/variables.h"

// The part of `sennit run --profile` that is done outside Python.
namespace sennit::cli {

// Tells python/sennit/_startup where to write the profile.
inline constexpr const char* kProfileVariable = "_SENNIT_PROFILE";

// The absolute path. Throws if no profile could be written there, or if it would replace some other kind of file.
std::string checked_profile_path(const std::string& typed);

// Leaves a process behind that waits for this one's end, and prints `line` if the file is then as it is now. That
// covers a command that never loads sennit. The process is no child of this one, so the command cannot wait for it.
// It is left out on ranks that write no profile, and before Linux 5.3.
void say_at_exit_if_unwritten(const std::string& path, const Variables& variables, const std::string& line);

}  // namespace sennit::cli
