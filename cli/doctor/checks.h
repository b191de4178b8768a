#pragma once

#include <string>
#include <vector>

#include "plugin/rdma_site.h"

// The doctor's checks of one host. Each area has a file, and adds its findings to a list.
namespace sennit::cli {

enum class Level : uint8_t { kOk, kWarning, kError };

struct Finding {
  Level level = Level::kOk;
  std::string subject;
  std::string found;
  std::string cure{};  // empty if there is nothing to do

  bool operator==(const Finding&) const = default;
};
using Findings = std::vector<Finding>;

// What hosts must agree on for NCCL to start.
struct NcclView {
  bool sennit_is_net = true;
  bool has_rdma = false;
  bool gpu_direct = false;
  int collnet_devices = 0;
};

// Gives the settings, without those that are bad.
Settings check_settings(Findings& findings);

void check_limits(Findings& findings);
void check_loading(Findings& findings);
void check_rdma(const plugin::RdmaSite& site, const Settings& settings, Findings& findings);
void check_pinning(const plugin::RdmaSite& site, Findings& findings);
NcclView check_nccl(const plugin::RdmaSite& site, const Settings& settings, Findings& findings);

}  // namespace sennit::cli
