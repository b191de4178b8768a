#include "net/verbs/completion_queue.h"

#include <algorithm>
#include <span>

#include "base/text.h"

namespace sennit::net::verbs {
namespace {

VerbsOwner<ibv_comp_channel> make_channel(const Port& port) {
  VerbsOwner<ibv_comp_channel> channel(Ibverbs::get().create_comp_channel(port.context()));
  if (!channel) port.fail_to("make a completion channel", errno);
  return channel;
}

std::string explain(ibv_wc_status status) {
  std::string name = Ibverbs::get().wc_status_str(status);
  return status == IBV_WC_RETRY_EXC_ERR ? name + " (see NCCL_IB_TIMEOUT and NCCL_IB_RETRY_CNT)" : name;
}

}  // namespace

CompletionQueue::Seat::Seat(CompletionQueue& queue, Listener& listener) : queue_(queue) {
  Place& place = *std::ranges::find(queue_.places_, nullptr, &Place::listener);
  place.listener = &listener;
  ticket_ = place.ticket;
}

void CompletionQueue::Seat::reset() {
  Place& place = queue_.places_[ticket_ % kSeats];
  if (place.ticket == ticket_) place = {nullptr, ticket_ + kSeats};
}

CompletionQueue::CompletionQueue(Poller& poller, const Port& port)
    : channel_(make_channel(port)),
      watch_(poller, watchable_copy(channel_->fd), Watch::Pace::kRare, [this](uint32_t) { on_event(); }) {
  queue_.reset(Ibverbs::get().create_cq(port.context(), kSeats * kMostRequests, nullptr, channel_.get(), 0));
  if (!queue_) port.fail_to("make a completion queue", errno);
  for (uint32_t seat = 0; seat < kSeats; ++seat) places_[seat].ticket = seat;
  poller.add(*this);
}

bool CompletionQueue::has_seat() const {
  return !condemned_ && std::ranges::find(places_, nullptr, &Place::listener) != places_.end();
}

void CompletionQueue::fail_listeners(const std::string& reason) {
  for (const Place& place : places_) {
    if (place.listener != nullptr) place.listener->on_failure(reason);
  }
}

bool CompletionQueue::fetch() {
  if (fetched_count_ == 0 && !condemned_) fetched_count_ = ibv_poll_cq(queue_.get(), fetched_.size(), fetched_.data());
  return fetched_count_ != 0;
}

bool CompletionQueue::spin() {
  if (!fetch()) return false;
  int count = std::exchange(fetched_count_, 0);
  if (count < 0) {
    condemn();
    fail_listeners("its completion queue has failed");
    return true;
  }
  for (const ibv_wc& completion : std::span(fetched_).first(count)) {
    auto ticket = static_cast<uint32_t>(completion.wr_id >> 32);
    const Place& place = places_[ticket % kSeats];
    if (place.ticket != ticket || place.listener == nullptr) continue;
    if (completion.status == IBV_WC_SUCCESS) {
      place.listener->on_completion(completion, static_cast<uint32_t>(completion.wr_id));
    } else {
      place.listener->on_failure(text("{}, vendor code {:#x}", explain(completion.status), completion.vendor_err));
    }
  }
  return true;
}

// A completion from before the request raises no event, so the queue is looked at after it.
bool CompletionQueue::arm() {
  if (!armed_ && !condemned_) {
    armed_ = ibv_req_notify_cq(queue_.get(), 0) == 0;
    if (!armed_ && fetched_count_ == 0) fetched_count_ = -1;
  }
  return !fetch();
}

void CompletionQueue::on_event() {
  ibv_cq* queue = nullptr;
  void* context = nullptr;
  if (Ibverbs::get().get_cq_event(channel_.get(), &queue, &context) == 0) {
    Ibverbs::get().ack_cq_events(queue, 1);
    armed_ = false;
  } else if (errno != EAGAIN && errno != EINTR) {
    watch_.release();  // the device is gone, and the descriptor would be readable for ever
    fetched_count_ = -1;
  }
}

}  // namespace sennit::net::verbs
