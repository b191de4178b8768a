// How a link lends memory to its rails and its peer, and takes it back.
#include <algorithm>

#include "net/link/link.h"

namespace sennit::net {
namespace {

constexpr const char* kGpuCure = "fix RDMA on both hosts, or set NCCL_NET_GDR_LEVEL=LOC on all";

void make_void(Frame& frame) {
  frame.header.flags |= kVoid;
  frame.target = {};
  frame.needs_ports = false;
}

}  // namespace

template <class Action>
void Link::for_each_frame(Action action) {
  auto visit = [&](List<Frame>& frames) {
    for (Frame* frame = frames.first(); frame != nullptr; frame = frames.after(*frame)) action(*frame);
  };
  visit(signals_);
  visit(stranded_);
  for (const auto& lane : lanes_) visit(lane->unacknowledged());
}

PortSet Link::ports(bool with_lately_lost) const {
  PortSet set = 0;
  for (const auto& lane : lanes_) {
    if (lane->traits().one_sided() && (lane->alive() || with_lately_lost)) set |= 1U << lane->traits().port;
  }
  return set;
}

Window Link::expose(Receive& receive) {
  // A NIC may store a line's words in any order. NCCL accepts that of its own RDMA, and a GPU leaves no choice.
  bool placeable = receive.direct || (!receive.ordered && (insists_on_ports_ || was_led_by_ports_));
  if (!placeable || site_.pinner == nullptr || receive.capacity == 0) return {};
  Pinned* memory = receive.pin(*site_.pinner, receive.data, receive.capacity);
  if (memory == nullptr) return {};
  Window window{.address = reinterpret_cast<uintptr_t>(receive.data), .on_gpu = memory->on_gpu()};
  // A rail may come, or come back, before the message does.
  PortSet wanted = ports() | (receive.direct || ports() == 0 ? site_.direct_ports : 0);
  for (int port = 0; port < kMostPorts; ++port) {
    std::optional<Pinned::Keys> keys = (wanted >> port & 1) != 0 ? memory->keys_for(port) : std::nullopt;
    if (!keys) continue;
    window.keys[port] = keys->remote;
    window.ports |= 1U << port;
  }
  return window;
}

void Link::require_placeable(Send& send) {
  if (!no_ports_reason_.empty()) {
    sennit::fail(Fault::kSystem, "GPU memory can travel only by RDMA, but {}; {}", no_ports_reason_, kGpuCure);
  }
  if (site_.pinner == nullptr || !Outbox::window_of(send) || send.pin(*site_.pinner, send.data, send.size) == nullptr) {
    sennit::fail(Fault::kSystem, "GPU memory can travel only by RDMA, but {} could not pin its memory for that; {}",
                 Outbox::window_of(send) ? "the sender" : "the receiver", kGpuCure);
  }
}

void Link::watch_stranded(Duration elapsed) {
  outbox_.resume();
  stranded_for_ = std::exchange(found_no_port_, false) ? stranded_for_ + elapsed : Duration();
  if (stranded_for_ < silence_limit_) return;
  fail(Fault::kPeerLost,
       text("GPU memory can travel only by RDMA, and no rail has worked for {:g} s (SENNIT_TIMEOUT); {}",
            to_seconds(silence_limit_), kGpuCure));
}

void Link::detach(Send& send) {
  // A NIC stops reading only when its queue pair is gone.
  for (const auto& lane : lanes_) {
    if (!lane->alive() || !lane->borrows_from(send)) continue;
    lane->traits().one_sided() ? retire(*lane) : lane->rail().release_memory();
  }
  // Its frames have numbers, so something must still arrive in their place.
  for_each_frame([&](Frame& frame) {
    if (frame.owner != &send) return;
    frame.owner = nullptr;
    make_void(frame);
  });
}

void Link::detach(Receive& receive) {
  for (const auto& lane : lanes_) lane->detach(receive);
}

// Nothing stops writes that are under way but the end of their queue pairs. New ones are made only once the peer knows
// to leave the window alone. It hears of the fences first, so no grant that it has yet to read can follow.
void Link::withdraw(const Key& key) {
  if (maker_ != nullptr) maker_->drop_unfinished_rails();
  for (const auto& lane : lanes_) {
    if (lane->traits().one_sided()) retire(*lane);
  }
  for_each_frame([&](Frame& frame) {
    if (frame.header.kind == Kind::kGrant && frame.header.key() == key) make_void(frame);
  });
  signal(Header::about(Kind::kWithdraw, key), nullptr, true);
}

bool Link::withdrawing() {
  bool any = false;
  for_each_frame([&](const Frame& frame) { any |= frame.header.kind == Kind::kWithdraw; });
  return any;
}

void Link::on_withdrawn(const Key& key) {
  outbox_.on_withdrawn(key);
  for_each_frame([&](Frame& frame) {
    if (frame.header.kind == Kind::kData && frame.header.key() == key && frame.target) make_void(frame);
  });
  stir();
}

}  // namespace sennit::net
