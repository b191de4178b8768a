#include "collectives/device/arena.h"

#include <algorithm>

namespace sennit::device {

uint64_t Arena::units_for(uint64_t scratch_bytes, uint64_t staging_bytes) {
  return aligned(std::max(scratch_bytes, (staging_bytes + 1) / 2));
}

Arena::Arena(cuda::Context context, uint64_t units)
    : units_(units),
      gaps_{{0, units}},
      scratch_(cuda::allocate_device(context, units)),
      staging_(cuda::allocate_pinned(context, 2 * units)) {}

void Arena::keep_pins(std::shared_ptr<net::Pinned> scratch, std::shared_ptr<net::Pinned> staging) {
  scratch_pin_ = std::move(scratch);
  staging_pin_ = std::move(staging);
}

std::optional<Arena::Lease> Arena::lease(uint64_t units) {
  auto gap = std::ranges::find_if(gaps_, [&](const Gap& each) { return each.units >= units; });
  if (gap == gaps_.end()) return std::nullopt;
  Lease lease{this, gap->offset, units};
  *gap = {gap->offset + units, gap->units - units};
  if (gap->units == 0) gaps_.erase(gap);
  used_ += units;
  return lease;
}

void Arena::give_back(const Lease& lease) {
  used_ -= lease.units;
  auto gap = gaps_.insert(std::ranges::upper_bound(gaps_, lease.offset, {}, &Gap::offset), {lease.offset, lease.units});
  auto absorb_next = [&](std::vector<Gap>::iterator first) {
    auto next = first + 1;
    if (next == gaps_.end() || first->offset + first->units != next->offset) return;
    first->units += next->units;
    gaps_.erase(next);
  };
  absorb_next(gap);
  if (gap != gaps_.begin()) absorb_next(gap - 1);
}

}  // namespace sennit::device
