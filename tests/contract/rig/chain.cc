#include "tests/contract/rig/chain.h"

#include <algorithm>

#include "tests/contract/rig/wait.h"

namespace contract {
namespace {

constexpr size_t kChannelBytes = 4 * kMiB;
constexpr size_t kGroupChannels = 8;
constexpr size_t kBytesWorthAChannel = 320 * kKiB;
// A chunk fills at most half a slot, which leaves room for a guard behind each result.
constexpr size_t kGuardBytes = 256;

size_t chunk_for(size_t bytes, size_t channels) {
  if (bytes >= channels * 16 * kMiB) return 256 * kKiB;
  if (bytes >= channels * kMiB) return 128 * kKiB;
  return bytes >= channels * 64 * kKiB ? 64 * kKiB : 32 * kKiB;
}

size_t divide_up(size_t amount, size_t unit) { return (amount + unit - 1) / unit; }

Bytes guard_behind(Bytes bytes) { return {bytes.data() + bytes.size(), kGuardBytes}; }

}  // namespace

Staging::Staging(const Member& member, size_t channels)
    : member_(member), channels_(channels), area_(2 * channels * kChannelBytes) {
  for (size_t i = 0; i < 2 * channels; ++i) {
    if (registrations_.emplace_back(member, area_.all()).region() == nullptr) abandon("regMr gave a null handle");
  }
}

std::byte* Staging::slot(bool receives, size_t step, size_t channel) const {
  size_t row = (receives ? kSlots : 0) + step % kSlots;
  return area_.data() + (row * channels_ + channel) * (kChannelBytes / kSlots);
}

void* Staging::region(bool receives, size_t channel) const {
  return std::next(registrations_.begin(), static_cast<ptrdiff_t>(2 * channel + (receives ? 1 : 0)))->region();
}

Chain::Chain(Staging& staging, size_t bytes, Type type, Op op)
    : staging_(staging),
      bytes_(bytes),
      values_(staging.member().reference(type, op)),
      padding_(awkward_values(type, staging.member().index())),
      channels_(std::clamp<size_t>(bytes / kBytesWorthAChannel, 1, staging.channels())),
      chunk_(chunk_for(bytes, channels_)),
      steps_(divide_up(bytes, channels_ * chunk_)),
      groups_(divide_up(channels_, kGroupChannels)) {}

void Chain::post() {
  for (; posted_ < calls(); ++posted_) {
    size_t step = posted_ / groups_.size();
    std::deque<Call>& group = groups_[posted_ % groups_.size()];
    if (group.size() == Staging::kSlots) return;

    size_t channel = posted_ % groups_.size() * kGroupChannels;
    size_t size = std::min(kGroupChannels, channels_ - channel) * chunk_;
    size_t offset = std::min(bytes_, (step * channels_ + channel) * chunk_);
    size_t real_bytes = std::min(size, bytes_ - offset);
    size_t position = bytes_ + offset;  // so that collectives of different lengths have different data
    Bytes send(staging_.slot(false, step, channel), size);
    Bytes receive(staging_.slot(true, step, channel), size);
    values_.input.fill(send.first(real_bytes), position);
    padding_.fill(send.subspan(real_bytes), 0);
    scrub(guard_behind(receive));
    group.push_back({send, receive, position, real_bytes,
                     staging_.member().all_reduce(send, receive, values_.type, values_.op,
                                                  staging_.region(false, channel), staging_.region(true, channel))});
  }
}

bool Chain::advance() {
  post();
  size_t before = finished_;
  for (std::deque<Call>& group : groups_) {
    if (group.empty() || !group.front().request.test()) continue;
    retire(group.front());
    group.pop_front();
    ++finished_;
  }
  return finished_ > before;
}

void Chain::finish() {
  while (!done()) eventually("a call of an all-reduce", [&] { return advance(); });
}

void Chain::retire(const Call& call) const {
  std::string of = " of a call in " + std::to_string(bytes_) + " bytes of " + values_.name;
  values_.result.expect(call.receive.first(call.real_bytes), call.position, "the result" + of);
  values_.input.expect(call.send.first(call.real_bytes), call.position, "the send range" + of);
  padding_.expect(call.send.subspan(call.real_bytes), 0, "the send range's padding" + of);
  if (!scrubbed(guard_behind(call.receive))) report("bytes were written past the result" + of);
  scrub(call.send);
  scrub(call.receive);
}

}  // namespace contract
