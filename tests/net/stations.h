#pragma once

#include <gtest/gtest.h>

#include <cstdlib>
#include <deque>
#include <functional>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "net/endpoint.h"

namespace sennit::net::test {

// With TEST_VERBS set, the conformance suite runs over the host's own RDMA ports, which may be emulated and slow.
inline bool over_real_verbs() { return std::getenv("TEST_VERBS") != nullptr; }

inline Time deadline() { return Clock::now() + std::chrono::seconds(over_real_verbs() ? 180 : 60); }

inline Settings loopback_settings(TransportChoice transport) {
  Settings settings;
  settings.transport = transport;
  settings.socket_ifname = "lo";
  if (over_real_verbs()) settings.rdma = read_settings().rdma;
  return settings;
}

inline std::vector<std::byte> pattern(size_t size, unsigned seed) {
  std::vector<std::byte> bytes(size);
  uint32_t state = seed * 2654435761U + 1;
  for (std::byte& byte : bytes) {
    state = state * 1664525U + 1013904223U;
    byte = static_cast<std::byte>(state >> 24);
  }
  return bytes;
}

// A transfer that owns its memory and records its end.
template <class Base>
struct Tracked final : Base {
  std::vector<std::byte> bytes;
  bool ended = false;
  std::optional<Failure> failure;
  std::function<void()> then;

  void on_done() override {
    ended = true;
    if (then) then();
  }
  void on_failed(const Failure& what) override {
    failure = what;
    ended = true;
  }
};

// A mailbox that exchanges numbered messages with one other.
class Station final : public Mailbox {
 public:
  static constexpr std::byte kUntouched{0xee};

  explicit Station(std::shared_ptr<Endpoint> shared) : endpoint(std::move(shared)) {
    auto lock = endpoint->lock();
    number = endpoint->open(*this);
  }
  explicit Station(const Settings& settings) : Station(std::make_shared<Endpoint>(settings, discover_host(settings))) {}

  ~Station() override {
    auto lock = endpoint->lock();
    for (auto& transfer : sends_) endpoint->cancel(transfer);
    for (auto& transfer : receives_) endpoint->cancel(transfer);
    endpoint->close(number);
    link.reset();
  }

  void meet(const Card& card, uint32_t mailbox) {
    auto lock = endpoint->lock();
    link = endpoint->link_to(card, number);
    peer_ = mailbox;
  }
  void meet(const Station& other) { meet(other.endpoint->card(), other.number); }

  // Posts without flushing; the caller holds the lock.
  Tracked<Send>& queue(uint32_t id, std::vector<std::byte> bytes, int priority = 0, Signature signature = {}) {
    Tracked<Send>& transfer = sends_.emplace_back();
    transfer.bytes = std::move(bytes);
    transfer.key = {peer_, number, id, 0, 0};
    transfer.signature = signature;
    transfer.data = transfer.bytes.data();
    transfer.size = transfer.bytes.size();
    transfer.priority = priority;
    endpoint->post(*link, transfer);
    return transfer;
  }

  // The message is pattern(size, id).
  Tracked<Send>& send(uint32_t id, size_t size, int priority = 0, Signature signature = {}) {
    std::vector<std::byte> bytes = pattern(size, id);
    auto lock = endpoint->lock();
    Tracked<Send>& transfer = queue(id, std::move(bytes), priority, signature);
    endpoint->flush();
    return transfer;
  }

  // Sends memory that stays the caller's. `adjust` runs just before posting.
  Tracked<Send>& lend(uint32_t id, std::span<const std::byte> message,
                      const std::function<void(Tracked<Send>&)>& adjust = {}) {
    auto lock = endpoint->lock();
    Tracked<Send>& transfer = sends_.emplace_back();
    transfer.key = {peer_, number, id, 0, 0};
    transfer.data = message.data();
    transfer.size = message.size();
    if (adjust) adjust(transfer);
    endpoint->post(*link, transfer);
    endpoint->flush();
    return transfer;
  }

  // `adjust` runs just before posting.
  Tracked<Receive>& receive(uint32_t id, size_t capacity, const std::function<void(Tracked<Receive>&)>& adjust = {}) {
    auto lock = endpoint->lock();
    Tracked<Receive>& transfer = receives_.emplace_back();
    transfer.bytes.assign(capacity + 64, kUntouched);
    transfer.key = {number, peer_, id, 0, 0};
    transfer.data = transfer.bytes.data();
    transfer.capacity = capacity;
    if (adjust) adjust(transfer);
    endpoint->post(*link, transfer);
    endpoint->flush();
    return transfer;
  }

  // Drives progress until the condition, checked under the lock, holds. False after a generous deadline.
  bool eventually(const std::function<bool()>& condition) const {
    for (Time end = deadline(); Clock::now() < end; std::this_thread::yield()) {
      endpoint->poll();
      auto lock = endpoint->lock();
      if (condition()) return true;
    }
    return false;
  }

  template <class Base>
  testing::AssertionResult succeeds(const Tracked<Base>& transfer) const {
    if (!eventually([&] { return transfer.ended; })) return testing::AssertionFailure() << "it never ended";
    if (transfer.failure) return testing::AssertionFailure() << transfer.failure->error.what();
    return testing::AssertionSuccess();
  }

  // The receive holds message `id` of this size, and nothing past it was touched.
  testing::AssertionResult gets(const Tracked<Receive>& transfer, size_t size) const {
    if (auto ended = succeeds(transfer); !ended) return ended;
    std::vector<std::byte> expected = pattern(size, transfer.key.sequence);
    expected.resize(transfer.bytes.size(), kUntouched);
    if (transfer.size == size && transfer.bytes == expected) return testing::AssertionSuccess();
    return testing::AssertionFailure() << "message " << transfer.key.sequence << " of " << size << " bytes is wrong";
  }

  template <class Base>
  Failure failure_of(const Tracked<Base>& transfer) const {
    if (eventually([&] { return transfer.ended; }) && transfer.failure) return *transfer.failure;
    return {Error(Fault::kInternal, "it did not fail"), {}};
  }

  void on_notice(const std::shared_ptr<Link>& /*link*/, std::span<const std::byte> notice) override {
    notices.emplace_back(notice.begin(), notice.end());
  }
  void on_tick(Time /*now*/) override {
    unmatched = std::exchange(counting_, 0);
    ++ticks;
  }
  void on_unmatched(Link& /*link*/, uint32_t /*theirs*/, const Key& /*key*/, const Signature& /*signature*/) override {
    ++counting_;
  }

  std::shared_ptr<Endpoint> endpoint;
  uint32_t number = 0;
  std::shared_ptr<Link> link;
  std::vector<std::vector<std::byte>> notices;
  int unmatched = 0;  // at the latest tick
  int ticks = 0;

 private:
  uint32_t peer_ = 0;
  int counting_ = 0;
  std::deque<Tracked<Send>> sends_;
  std::deque<Tracked<Receive>> receives_;
};

struct Pair {
  std::unique_ptr<Station> a;
  std::unique_ptr<Station> b;

  explicit Pair(const Settings& settings, bool one_endpoint = false)
      : a(std::make_unique<Station>(settings)),
        b(one_endpoint ? std::make_unique<Station>(a->endpoint) : std::make_unique<Station>(settings)) {
    a->meet(*b);
    b->meet(*a);
  }

  Pair(std::shared_ptr<Endpoint> first, std::shared_ptr<Endpoint> second)
      : a(std::make_unique<Station>(std::move(first))), b(std::make_unique<Station>(std::move(second))) {
    a->meet(*b);
    b->meet(*a);
  }

  // Connects, with bulk traffic and a few ticks, so that further streams are there too.
  void warm_up() const {
    constexpr uint32_t kId = 1U << 30;
    auto& receive = b->receive(kId, 1 << 20);
    ASSERT_TRUE(a->succeeds(a->send(kId, 1 << 20)));
    ASSERT_TRUE(b->gets(receive, 1 << 20));
    pause();
  }

  void pause(int ticks = 3) const {
    for (Station* station : {a.get(), b.get()}) {
      std::optional<int> until;
      ASSERT_TRUE(station->eventually([&] {
        until = until.value_or(station->ticks + ticks);
        std::this_thread::sleep_for(std::chrono::milliseconds(1));
        return station->ticks >= *until;
      }));
    }
  }
};

}  // namespace sennit::net::test
