#include "cli/topo.h"

#include "cli/nccl_site.h"
#include "cli/output.h"
#include "cli/topo/layout.h"

namespace sennit::cli {

void topo(const TopoOptions& options) {
  apply_nccl_files();
  Layout layout = lay_out(options, read_settings());
  print_report(options.json ? as_json(layout) : as_drawing(layout));
}

}  // namespace sennit::cli
