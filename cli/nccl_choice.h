#pragma once

#include <string>

#include "base/settings.h"
#include "cli/nccl_site.h"

// Which of sennit's parts NCCL is given. A pure function.
namespace sennit::cli {

struct NcclRequest {
  bool collnet = true;
  bool verbs = false;
  bool reaches_other_hosts = false;  // the variables will travel to hosts that may have RDMA
  Settings settings;
};

struct NcclChoice {
  bool uses_sennit = false;  // as its net
  bool traces = false;       // through sennit's profiler, over any net
  Variables defaults;        // none of these is set by the user
  std::string summary;
};

NcclChoice choose_for_nccl(const NcclRequest& request, const Variables& variables, const NcclSite& site);

}  // namespace sennit::cli
