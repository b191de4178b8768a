#pragma once

#include <functional>
#include <string>

namespace sennit::net::sharing {

// What the processes of one job on a host have in common, and those of other jobs do not. It is shown to people and to
// other jobs, so it holds no secret. Empty if nothing tells. It may differ between hosts: Agreement sees to that.
std::string identify_job(const std::function<const char*(const char*)>& lookup);

}  // namespace sennit::net::sharing
