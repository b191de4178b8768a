#pragma once

#include <span>

#include "base/settings.h"

namespace sennit {

// The rows of NCCL's NCCL_IB_* variables. They are read as NCCL reads them, and no value is an error: clusters set
// them for all jobs, whether or not those use RDMA.
std::span<const SettingRow> rdma_setting_rows();

struct Network {
  bool v6 = false;
  uint8_t prefix = 0;
  std::array<uint8_t, 16> bytes{};  // IPv4 uses the first four
};

// ADDRESS/BITS, as in NCCL_IB_ADDR_RANGE.
std::optional<Network> parse_network(std::string_view value);

}  // namespace sennit
