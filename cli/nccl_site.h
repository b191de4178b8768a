#pragma once

#include <string>
#include <vector>

#include "cli/variables.h"

namespace sennit::cli {

// What NCCL would find on this host, beside the environment.
struct NcclSite {
  Variables from_files;  // of nccl.conf; the environment goes first
  std::vector<std::string> active_rdma;
  // Whether the loader finds the plugins that NCCL opens when no variable names one.
  bool has_net_plugin = false;
  bool has_tuner_plugin = false;
  bool has_env_plugin = false;
};

// Loads none of those plugins.
NcclSite survey_nccl_site(const Variables& variables);

}  // namespace sennit::cli
