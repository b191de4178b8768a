#pragma once

#include <span>
#include <string_view>

namespace sennit::perf {

// The whole of NAME_perf. Returns its exit status.
int run_program(std::string_view name, std::span<char*> arguments);

}  // namespace sennit::perf
