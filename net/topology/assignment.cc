// Minimum-cost flow by successive shortest paths: each new item enters by the cheapest chain of moves that ends in a
// bin with room.
#include "net/topology/assignment.h"

#include <algorithm>
#include <tuple>
#include <utility>

namespace sennit::net {
namespace {

using Costs = std::vector<std::vector<int64_t>>;

// The cheapest way to make a bin one item fuller, and the item that then enters it.
struct Entry {
  int64_t cost;
  size_t item;
};

// `bin_of` has the items so far; the next is new.
std::vector<Entry> cheapest_entries(const Costs& costs, const std::vector<size_t>& bin_of) {
  std::vector<Entry> entries;
  for (int64_t cost : costs[bin_of.size()]) entries.push_back({cost, bin_of.size()});
  for (bool improved = true; std::exchange(improved, false);) {
    for (size_t item = 0; item < bin_of.size(); ++item) {
      int64_t freed = entries[bin_of[item]].cost - costs[item][bin_of[item]];
      for (size_t bin = 0; bin < entries.size(); ++bin) {
        if (freed + costs[item][bin] >= entries[bin].cost) continue;
        entries[bin] = {freed + costs[item][bin], item};
        improved = true;
      }
    }
  }
  return entries;
}

}  // namespace

std::vector<size_t> assign_evenly(const Costs& costs) {
  std::vector<size_t> bin_of;
  if (costs.empty()) return bin_of;
  std::vector<size_t> loads(costs.front().size());
  size_t least_load = costs.size() / loads.size();
  for (size_t item = 0; item < costs.size(); ++item) {
    std::vector<Entry> entries = cheapest_entries(costs, bin_of);
    // All bins reach the least load before any goes beyond it.
    auto order = [&](size_t bin) { return std::tuple(std::max(loads[bin] + 1, least_load), entries[bin].cost); };
    size_t bin = 0;
    for (size_t other = 1; other < loads.size(); ++other) bin = order(other) < order(bin) ? other : bin;
    ++loads[bin];
    while (entries[bin].item != item) bin = std::exchange(bin_of[entries[bin].item], bin);
    bin_of.push_back(bin);
  }
  return bin_of;
}

}  // namespace sennit::net
