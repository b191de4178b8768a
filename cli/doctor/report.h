#pragma once

#include "cli/doctor/hosts.h"

// The doctor's report, for people and as JSON.
namespace sennit::cli {

struct Report {
  std::vector<HostReport> hosts;
  Findings job;  // on the hosts together

  bool has_error() const;
};

std::string as_text(const Report& report);
std::string as_json(const Report& report);

// Between the ranks. `decode_host` throws for anything that `encode_host` did not make.
std::string encode_host(const HostReport& host);
HostReport decode_host(const std::string& encoded);

}  // namespace sennit::cli
