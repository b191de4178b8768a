#include "perf/via/collnet_proxy.h"

#include <algorithm>

namespace sennit::perf {
namespace {

constexpr uint64_t kKiB = 1024;
constexpr uint64_t kMiB = kKiB * kKiB;
constexpr uint64_t kGroupChannels = 8;
constexpr uint64_t kBytesPerChannel = 320 * kKiB;

// The chunks of NCCL's CollNetChain.
uint64_t chain_chunk(uint64_t bytes, uint64_t channels) {
  if (bytes >= channels * 16 * kMiB) return 256 * kKiB;
  if (bytes >= channels * kMiB) return 128 * kKiB;
  return bytes >= channels * 64 * kKiB ? 64 * kKiB : 32 * kKiB;
}

}  // namespace

CollNetProxy::CollNetProxy(CollNet& collnet, const Geometry& geometry, const Seat& seat)
    : collnet_(collnet), geometry_(geometry), staging_(2 * geometry.buffer_bytes * geometry.channels) {
  Handle mine{};
  void* listener = collnet.listen(geometry.device_of(0), mine);
  std::vector<Handle> handles = seat.team.gather(seat.member, mine);
  comm_ = collnet.connect(handles, seat.rank, listener);
  collnet.close_listen(listener);
  for (int side = 0; side < 2 * geometry.channels; ++side) {
    memories_.push_back(collnet.register_memory(comm_, staging_.data(), staging_.size()));
  }
}

CollNetProxy::~CollNetProxy() {
  for (void* memory : memories_) collnet_.deregister_memory(comm_, memory);
  collnet_.close(comm_);
}

void CollNetProxy::begin(const Call& call) {
  if (!groups_.empty()) first_step_ += groups_[0].posted;
  call_ = call;
  arithmetic_ = Arithmetic(call);
  total_ = footprint(call);
  channels_ = std::clamp<uint64_t>(total_ / kBytesPerChannel, 1, geometry_.channels);
  chunk_ = std::min(chain_chunk(total_, channels_), geometry_.step_bytes());
  groups_.assign(divide_up(channels_, kGroupChannels), {});
  uint64_t step = channels_ * chunk_;
  // An all-reduce pads its last step. The other two end with their data.
  calls_ = call.collective == Collective::kAllReduce
               ? divide_up(total_, step) * groups_.size()
               : total_ / step * groups_.size() + divide_up(total_ % step, kGroupChannels * chunk_);
  posted_ = finished_ = 0;
}

CollNetProxy::Range CollNetProxy::range_of(uint64_t step, size_t group) const {
  uint64_t first = step * channels_ + group * kGroupChannels;
  uint64_t last = std::min(first + kGroupChannels, (step + 1) * channels_);
  uint64_t offset = std::min(first * chunk_, total_);
  return {offset, std::min(last * chunk_, total_) - offset};
}

CollNetProxy::Range CollNetProxy::share_of(Range range) const {
  uint64_t begin = call_.rank * call_.bytes();
  uint64_t end = begin + call_.bytes();
  uint64_t first = std::clamp(range.offset, begin, end);
  return {first - begin, std::clamp(range.offset + range.bytes, begin, end) - first};
}

CollNet::Window CollNetProxy::window_of(uint64_t step, size_t group) const {
  uint64_t channel = group * kGroupChannels;
  uint64_t slot = (first_step_ + step) % kSteps;
  std::byte* send = staging_.data() + (slot * geometry_.channels + channel) * geometry_.step_bytes();
  Range range = range_of(step, group);
  if (call_.collective == Collective::kAllReduce) range.bytes = std::min(kGroupChannels, channels_ - channel) * chunk_;
  return {.send = send,
          .receive = send + staging_.size() / 2,
          .send_memory = memories_[2 * channel],
          .receive_memory = memories_[2 * channel + 1],
          .bytes_per_rank = call_.bytes(),
          .offset = range.offset,
          .bytes = range.bytes};
}

bool CollNetProxy::post_next() {
  size_t index = posted_ % groups_.size();
  Group& group = groups_[index];
  if (posted_ == calls_ || group.posted == group.finished + kSteps) return false;
  CollNet::Window window = window_of(group.posted, index);
  if (!refused_) {
    Range source = range_of(group.posted, index);
    if (call_.collective == Collective::kAllGather) source = share_of(source);
    arithmetic_.load(static_cast<std::byte*>(window.send), call_.input + source.offset, source.bytes);
  }
  void* request = collnet_.start(comm_, call_.collective, window, call_.type, wire_op(call_.op));
  refused_ = request == nullptr;
  if (refused_) return false;
  group.requests.at(group.posted++ % kSteps) = request;
  ++posted_;
  return true;
}

bool CollNetProxy::finish_oldest(size_t index) {
  Group& group = groups_[index];
  // NCCL does not test a group while one of its calls is refused.
  if (group.finished == group.posted || (refused_ && index == posted_ % groups_.size())) return false;
  int ignored = 0;
  if (!collnet_.test(group.requests.at(group.finished % kSteps), ignored)) return false;
  Range target = range_of(group.finished, index);
  if (call_.collective == Collective::kReduceScatter) target = share_of(target);
  const auto* result = static_cast<const std::byte*>(window_of(group.finished, index).receive);
  arithmetic_.store(call_.output + target.offset, result, target.bytes);
  ++group.finished;
  ++finished_;
  return true;
}

bool CollNetProxy::progress() {
  bool moved = post_next();
  for (size_t group = 0; group < groups_.size(); ++group) {
    if (finish_oldest(group)) moved = true;
  }
  return moved;
}

}  // namespace sennit::perf
