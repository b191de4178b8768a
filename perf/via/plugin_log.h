#pragma once

#include <string>

namespace sennit::perf {

// The logger that a plugin gets. It writes to standard error what NCCL_DEBUG asks for.
__attribute__((format(printf, 5, 6))) void plugin_log(int level, unsigned long subsystems, const char* file, int line,
                                                      const char* format, ...);

// The plugin's latest warning, shown or not, or "".
std::string last_plugin_warning();

}  // namespace sennit::perf
