#pragma once

#include <span>
#include <string_view>

namespace sennit::test {

inline constexpr std::string_view kScriptFlag = "--script";

// What the test program does as one rank of a job of processes, which it joins by the launcher's variables. Runs the
// steps that script.cc lists. On a failure it prints the error and returns its sennit_status.
int run_script(std::span<char*> steps);

}  // namespace sennit::test
