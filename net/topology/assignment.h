#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace sennit::net {

// Gives each item a bin, so that the bins' loads differ by at most one and the sum of costs[item][bin] is the least
// possible. There is at least one bin.
std::vector<size_t> assign_evenly(const std::vector<std::vector<int64_t>>& costs);

}  // namespace sennit::net
