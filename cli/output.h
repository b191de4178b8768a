#pragma once

#include <cstdio>
#include <string>

#include "base/error.h"

namespace sennit::cli {

// Throws if standard output does not take all of it.
inline void print_report(const std::string& report) {
  if (std::fputs(report.c_str(), stdout) == EOF || std::fflush(stdout) == EOF) fail_system("write the report");
}

}  // namespace sennit::cli
