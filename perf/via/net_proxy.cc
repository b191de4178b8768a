#include "perf/via/net_proxy.h"

#include <algorithm>
#include <cstring>

#include "perf/via/ring_steps.h"

namespace sennit::perf {
namespace {

// NCCL's defaults for sends and receives between nodes.
constexpr uint64_t kMessageChunk = 128 << 10;
constexpr int kChannelsPerPeer = 2;

}  // namespace

NetProxy::NetProxy(Net& net, const Geometry& geometry, const Options& options, const Seat& seat, Job& job)
    : net_(net), geometry_(geometry), options_(options), ranks_(seat.ranks) {
  bool exchange = is_exchange(options.collective);
  int channels = exchange ? std::min(kChannelsPerPeer, geometry.channels) : geometry.channels;
  int farthest = exchange && options.collective != Collective::kSendReceive ? ranks_ - 1 : std::min(1, ranks_ - 1);
  for (int distance = 1; distance <= farthest; ++distance) {
    for (int channel = 0; channel < channels; ++channel) {
      connect_shifted(distance, channel, seat, Patience(job, options.timeout));
    }
  }
}

bool NetProxy::linked(int from, int to) const { return sends_to(options_.collective, options_.root, ranks_, from, to); }

// Every rank connects to the one that is `distance` ahead, if it has anything for it.
void NetProxy::connect_shifted(int distance, int channel, const Seat& seat, Patience patience) {
  int ahead = (seat.rank + distance) % ranks_;
  int behind = (seat.rank + ranks_ - distance) % ranks_;
  int device = geometry_.device_of(channel);
  uint64_t buffer_bytes = is_exchange(options_.collective) ? kSteps * kMessageChunk : geometry_.buffer_bytes;
  bool sending = linked(seat.rank, ahead);
  bool receiving = linked(behind, seat.rank);
  Handle mine{};
  void* listener = receiving ? net_.listen(device, mine) : nullptr;
  Handle theirs = seat.team.gather(seat.member, mine)[ahead];
  for (; sending || receiving; patience.idle()) {
    if (void* comm = sending ? net_.connect(device, theirs) : nullptr) {
      to_[ahead].push_back(std::make_unique<Pipe>(net_, Pipe::End::kSender, comm, seat.rank, buffer_bytes));
      sending = false;
    }
    if (void* comm = receiving ? net_.accept(listener) : nullptr) {
      net_.close_listen(listener);
      from_[behind].push_back(std::make_unique<Pipe>(net_, Pipe::End::kReceiver, comm, behind, buffer_bytes));
      receiving = false;
    }
  }
}

Flow& NetProxy::open_flow(Pipe* from, Pipe* to, uint64_t slot_bytes) {
  if (open_flows_ == flows_.size()) flows_.emplace_back();
  Flow& flow = flows_[open_flows_++];
  flow.restart(from, to, slot_bytes);
  return flow;
}

void NetProxy::begin(const Call& call) {
  call_ = call;
  arithmetic_ = Arithmetic(call);
  round_ = 0;
  rounds_ = is_exchange(call.collective) ? rounds_of(call) : 0;
  if (rounds_ > 0) {
    begin_round();
  } else if (ranks_ == 1) {
    arithmetic_.load(call.output, call.input, call.bytes());
  } else {
    const Pipes& from = from_.begin()->second;
    const Pipes& to = to_.begin()->second;
    for (int channel = 0; channel < ring_channels(call, geometry_); ++channel) {
      add_ring_steps(call, geometry_, channel,
                     open_flow(from[channel].get(), to[channel].get(), ring_slice_bytes(call, geometry_)));
    }
  }
}

void NetProxy::begin_round() {
  plan_round(call_, round_++, planned_);
  for (auto [peer, data, bytes] : planned_.receives) {
    add_message(from_.at(peer), {.output = data, .bytes = bytes, .receives = true});
  }
  for (auto [peer, data, bytes] : planned_.sends)
    add_message(to_.at(peer), {.input = data, .bytes = bytes, .sends = true});
  if (planned_.own.bytes > 0) std::memcpy(planned_.own.to, planned_.own.from, planned_.own.bytes);
}

void NetProxy::add_message(const Pipes& pipes, Step whole) {
  uint64_t part = std::max(divide_up(whole.bytes, pipes.size()), kMessageChunk / 2);
  for (uint64_t begin = 0; begin < whole.bytes; begin += part) {
    Pipe* pipe = pipes[begin / part].get();
    Flow& flow = open_flow(whole.receives ? pipe : nullptr, whole.sends ? pipe : nullptr, kMessageChunk);
    uint64_t end = std::min(begin + part, whole.bytes);
    for (uint64_t offset = begin; offset < end; offset += kMessageChunk) {
      flow.add({whole.sends ? whole.input + offset : nullptr, whole.receives ? whole.output + offset : nullptr,
                std::min(kMessageChunk, end - offset), whole.receives, whole.sends});
    }
  }
}

bool NetProxy::progress() {
  bool moved = false;
  bool all_done = true;
  for (Flow& flow : std::span(flows_).first(open_flows_)) {
    if (flow.progress(arithmetic_)) moved = true;
    all_done = all_done && flow.done();
  }
  if (!all_done) return moved;
  open_flows_ = 0;
  if (round_ < rounds_) begin_round();
  return true;
}

}  // namespace sennit::perf
