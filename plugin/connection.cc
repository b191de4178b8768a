#include "plugin/connection.h"

#include <algorithm>
#include <climits>
#include <cstring>
#include <type_traits>
#include <utility>

#include "net/status/status.h"
#include "plugin/env.h"

namespace sennit::plugin {
namespace {

constexpr uint32_t kMessageTag = 0;
constexpr uint32_t kWelcomeTag = 1;
constexpr Duration kLateEnoughToLog = std::chrono::seconds(60);
// A silent link fails at the same timeout, and knows more of the cause: a blocked port, or a stopped peer.
constexpr Duration kLetLinkSpeakFirst = std::chrono::seconds(1);
// Only whole messages count as progress, so a timeout also allows for moving them at this rate.
constexpr double kSlowestBytesPerSecond = 10e6;

// The sender's notice.
struct Greeting {
  uint32_t mailbox = 0;
  uint32_t takes_gpu_memory = 0;
};

}  // namespace

template <class M, class W>
Connection<M, W>::Connection(std::shared_ptr<Engine> shared, int pointer_kinds)
    : Comm(pointer_kinds), engine_(std::move(shared)), endpoint_(engine_->endpoint()) {}

template <class M, class W>
void Connection<M, W>::open() {
  mailbox_ = endpoint_.open(*this);
}

template <class M, class W>
void Connection<M, W>::shut() {
  if (endpoint_.inherited()) return;
  net::Endpoint::Lock lock = endpoint_.lock();
  endpoint_.cancel(welcome_);
  for (Slot& slot : slots_) endpoint_.cancel(slot);
  endpoint_.close(mailbox_);
  link_.reset();
  endpoint_.flush();
}

template <class M, class W>
void Connection<M, W>::meet(std::shared_ptr<net::Link> link, uint32_t peer_mailbox, bool peer_takes_gpu_memory) {
  direct_ = takes_gpu_memory() || peer_takes_gpu_memory;
  link_ = std::move(link);
  peer_mailbox_ = peer_mailbox;
  start(welcome_, 0, kWelcomeTag);
}

template <class M, class W>
bool Connection<M, W>::established() {
  return advance(welcome_.state) == State::kDone;
}

template <class M, class W>
auto Connection<M, W>::free_slot() -> Slot* {
  if (failure_) throw Error(*failure_);
  auto found = std::ranges::find_if(
      slots_, [](const Slot& slot) { return slot.state.load(std::memory_order_acquire) == State::kFree; });
  return found != slots_.end() ? &*found : nullptr;
}

template <class M, class W>
Request* Connection<M, W>::post(Slot& slot, const void* data, size_t size, const Registration* registration) {
  bool pinned = size != 0 && registration != nullptr && registration->region.bytes_from(data) >= size;
  slot.memory = pinned ? registration->pinned.get() : nullptr;
  slot.direct = direct_;
  slot.region = Region::of(data, size);
  slot.registration = registration;
  start(slot, sequence_++, kMessageTag);
  endpoint_.flush();
  return &slot;
}

template <class M, class W>
template <class Transfer>
void Connection<M, W>::start(Tracked<Transfer>& transfer, uint32_t sequence, uint32_t tag) {
  transfer.connection = this;
  transfer.key = {.to = peer_mailbox_, .from = mailbox_, .sequence = sequence, .tag = tag};
  if constexpr (std::is_same_v<Transfer, net::Receive>) std::swap(transfer.key.to, transfer.key.from);
  endpoint_.post(*link_, transfer);
  transfer.state.store(State::kOpen, std::memory_order_relaxed);
  if (open_++ == 0) moved_ = true;
}

template <class M, class W>
void Connection<M, W>::settle(std::atomic<State>& state, State end) {
  --open_;
  moved_ = true;
  state.store(end, std::memory_order_release);
}

template <class M, class W>
void Connection<M, W>::remember(const Error& error) {
  if (!failure_) failure_ = error;
}

template <class M, class W>
template <class Transfer>
void Connection<M, W>::stop(Tracked<Transfer>& transfer, const Error& error) {
  if (transfer.state.load(std::memory_order_relaxed) != State::kOpen) return;
  endpoint_.cancel(transfer);
  transfer.on_failed({error, std::nullopt});
}

template <class M, class W>
void Connection<M, W>::give_up(const Error& error) {
  stop(welcome_, error);
  for (Slot& slot : slots_) stop(slot, error);
}

template <class M, class W>
auto Connection<M, W>::advance(const std::atomic<State>& state) -> State {
  State seen = state.load(std::memory_order_acquire);
  if (seen < State::kDone) {
    endpoint_.poll();
    seen = state.load(std::memory_order_acquire);
  }
  if (seen == State::kFailed) throw Error(*failure_);  // NOLINT(bugprone-unchecked-optional-access)
  return seen;
}

template <class M, class W>
std::optional<size_t> Connection<M, W>::Slot::test() {
  if (this->connection->advance(this->state) != State::kDone) return std::nullopt;
  size_t moved = this->size;
  this->connection->last_size_.store(moved, std::memory_order_relaxed);
  this->state.store(State::kFree, std::memory_order_release);
  return moved;
}

// A message that was posted under another registration of the same memory goes on.
template <class M, class W>
void Connection<M, W>::stop_using(const Registration& registered) {
  net::Endpoint::Lock lock = endpoint_.lock();
  for (Slot& slot : slots_) {
    bool depends =
        slot.registration != nullptr ? slot.registration == &registered : slot.region.overlaps(registered.region);
    if (depends && slot.pending()) stop(slot, Error(Fault::kAborted, "a message's memory was deregistered"));
  }
}

template <class M, class W>
Duration Connection<M, W>::time_to_move_open_bytes() const {
  size_t bytes = 0;
  for (const Slot& slot : slots_) bytes += slot.pending() ? std::min(slot.region.size, kMaxCallBytes) : 0;
  return from_seconds(static_cast<double>(bytes) / kSlowestBytesPerSecond);
}

// The link reports a dead peer. This is about a living one that is late.
template <class M, class W>
void Connection<M, W>::on_tick(Time now) {
  if (std::exchange(moved_, false) || open_ == 0) {
    waiting_since_ = now;
    logged_late_ = false;
    return;
  }
  Duration waited = now - waiting_since_;
  const std::optional<Duration>& timeout = endpoint_.settings().timeout;
  bool silent = endpoint_.silent(*link_);
  if (timeout && waited > *timeout + time_to_move_open_bytes() + (silent ? kLetLinkSpeakFirst : Duration())) {
    give_up(Error(Fault::kTimedOut, text("no message has moved to or from {} for {:.1f} s; SENNIT_TIMEOUT is {:g} s",
                                         endpoint_.describe(*link_), to_seconds(waited), to_seconds(*timeout))));
    return;
  }
  // NCCL posts receives for peers that may compute for long, so a wait is a warning only if it is heading for a
  // failure.
  bool doomed = timeout || silent;
  Duration log_after = doomed ? std::min(kLateEnoughToLog, endpoint_.settings().silence_limit() / 2) : kLateEnoughToLog;
  if (waited > log_after + time_to_move_open_bytes() && !std::exchange(logged_late_, true)) {
    log(doomed ? LogLevel::kWarn : LogLevel::kInfo, "still waiting for {} after {:.3g} s", endpoint_.describe(*link_),
        to_seconds(waited));
  }
}

// NCCL has a connection for each channel, so those with one peer are shown as one.
template <class M, class W>
void Connection<M, W>::report(net::Status& status) const {
  if (!link_) return;
  constexpr bool kSends = std::is_same_v<M, net::Send>;
  std::string peer = endpoint_.describe(*link_);
  std::string name = text("NCCL {} {}", kSends ? "to" : "from", peer);
  auto found = std::ranges::find(status.activities, name, &net::Status::Activity::name);
  net::Status::Activity& activity = found != status.activities.end() ? *found : status.activities.emplace_back();
  activity.name = name;
  activity.started += sequence_;
  if (failure_) activity.failure = failure_->what();
  if (open_ == 0) return;
  activity.operation = kSends ? "send" : "receive";
  activity.waits_for = endpoint_.silent(*link_) ? "that peer, from which no heartbeat comes" : "that peer";
  uint64_t still = (Clock::now() - waiting_since_) / std::chrono::milliseconds(1);
  activity.still_milliseconds = std::max(activity.still_milliseconds, still);
  if constexpr (kSends) {
    for (const Slot& slot : slots_) {
      if (slot.pending()) ++status.queues[slot.priority].operations;
    }
  }
}

template class Connection<net::Send, net::Receive>;
template class Connection<net::Receive, net::Send>;

Sender::Sender(std::shared_ptr<Engine> shared, int pointer_kinds, const net::Contact& receiver,
               bool receiver_takes_gpu_memory, int priority)
    : Connection(std::move(shared), pointer_kinds), priority_(priority) {
  net::Endpoint::Lock lock = endpoint().lock();
  std::shared_ptr<net::Link> link = endpoint().link_to(receiver.card);
  open();
  try {
    Greeting mine{mailbox(), takes_gpu_memory() ? 1U : 0U};
    meet(link, receiver.mailbox, receiver_takes_gpu_memory);
    endpoint().notify(*link, receiver.mailbox, std::as_bytes(std::span(&mine, 1)));
    endpoint().flush();
  } catch (...) {
    lock.unlock();
    shut();
    throw;
  }
}

Request* Sender::send(const void* data, size_t size, const Registration* registration) {
  if (size > INT_MAX) fail(Fault::kInvalidArgument, "a message of {} bytes is more than test can report", size);
  require_registered(data, size, registration);
  net::Endpoint::Lock lock = endpoint().lock();
  Slot* slot = free_slot();
  if (slot == nullptr) return nullptr;
  slot->data = static_cast<const std::byte*>(data);
  slot->size = size;
  slot->priority = priority_;
  slot->age = engine().next_ticket();
  return post(*slot, data, size, registration);
}

// The only notice that a receiver sends is a refusal.
void Sender::on_notice(const std::shared_ptr<net::Link>& link, std::span<const std::byte> /*notice*/) {
  give_up(Error(Fault::kMismatch, text("the listener of {} has a connection already", endpoint().describe(*link))));
}

Receiver::Receiver(std::shared_ptr<Engine> shared, int pointer_kinds)
    : Connection(std::move(shared), pointer_kinds),
      trusts_marks_(nccl_marks_watched_receives()),
      flushes_(!switched_on(nccl_variable, "NCCL_GDR_FLUSH_DISABLE", false)),
      open_flushes_(endpoint()) {
  net::Endpoint::Lock lock = endpoint().lock();
  open();
}

Request* Receiver::receive(void* data, size_t capacity, const Registration* registration, bool unmarked) {
  // The room that NCCL offers is only an upper bound, which may reach past the registration.
  require_registered(data, std::min<size_t>(capacity, 1), registration);
  if (registration != nullptr && registration->on_gpu)
    capacity = std::min(capacity, registration->region.bytes_from(data));
  net::Endpoint::Lock lock = endpoint().lock();
  Slot* slot = free_slot();
  if (slot == nullptr) return nullptr;
  slot->data = static_cast<std::byte*>(data);
  slot->capacity = capacity;
  slot->likely_size = last_size();
  slot->ordered = !(unmarked && trusts_marks_);
  return post(*slot, data, capacity, registration);
}

Request* Receiver::flush(const void* data, const Registration* registration) {
  if (!flushes_ || registration == nullptr || !registration->on_gpu) return nullptr;
  require_registered(data, 1, registration);
  net::Endpoint::Lock lock = endpoint().lock();
  return open_flushes_.start(peer_link(), *registration, static_cast<const std::byte*>(data));
}

void Receiver::stop_using(const Registration& registered) {
  Connection::stop_using(registered);
  net::Endpoint::Lock lock = endpoint().lock();
  open_flushes_.stop_using(registered);
}

void Receiver::on_notice(const std::shared_ptr<net::Link>& link, std::span<const std::byte> notice) {
  Greeting theirs;
  if (notice.size() != sizeof theirs) return;
  std::memcpy(&theirs, notice.data(), sizeof theirs);
  if (has_peer()) return endpoint().notify(*link, theirs.mailbox, notice);
  meet(link, theirs.mailbox, theirs.takes_gpu_memory != 0);
}

}  // namespace sennit::plugin
