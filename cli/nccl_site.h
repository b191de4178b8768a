#pragma once

#include "cli/variables.h"
#include "plugin/rdma_site.h"

namespace sennit::cli {

// What NCCL would find on this host, beside the environment.
struct NcclSite {
  Variables from_files;  // of nccl.conf; the environment goes first
  plugin::RdmaSite rdma;
  // Whether the loader finds the plugins that NCCL opens when no variable names one.
  bool has_net_plugin = false;
  bool has_tuner_plugin = false;
  bool has_env_plugin = false;
  bool has_profiler_plugin = false;
};

// What the user's and the system's nccl.conf set.
Variables read_nccl_files(const Variables& variables);

// Adds that to this process's environment, as NCCL does before it loads a plugin.
void apply_nccl_files();

// Loads none of those plugins.
NcclSite survey_nccl_site(const Variables& variables);

}  // namespace sennit::cli
