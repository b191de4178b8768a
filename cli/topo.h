#pragma once

#include <optional>
#include <string>

namespace sennit::cli {

struct TopoOptions {
  std::optional<std::string> file;  // hwloc's XML; without it, this host
  int ranks = 0;                    // 0: one for each visible GPU, or else one
  bool json = false;
};

// Prints the machine and the choices that sennit makes on it. Throws for a bad file or setting.
void topo(const TopoOptions& options);

}  // namespace sennit::cli
