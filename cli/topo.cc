#include "cli/topo.h"

#include <cstdio>

#include "base/error.h"
#include "cli/topo/layout.h"

namespace sennit::cli {

void topo(const TopoOptions& options) {
  Layout layout = lay_out(options, read_settings());
  std::string report = options.json ? as_json(layout) : as_drawing(layout);
  if (std::fputs(report.c_str(), stdout) == EOF || std::fflush(stdout) == EOF) fail_system("write the report");
}

}  // namespace sennit::cli
