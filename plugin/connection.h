#pragma once

#include <array>
#include <atomic>
#include <memory>
#include <optional>

#include "plugin/abi/common.h"
#include "plugin/comm.h"

// NCCL's one-way connections. Each end is a mailbox of the process's endpoint, so a connection costs no socket.
//   1. The sender tells the receiver its mailbox in a notice.
//   2. The receiver answers with an empty message, the welcome. Waiting for it fails if the receiver is gone.
//   3. Messages follow, numbered from 0 at both ends, which matches them in posting order.
namespace sennit::plugin {

// One end. `Message` is net::Send or net::Receive, and `Welcome` is the other.
template <class Message, class Welcome>
class Connection : public Comm, protected net::Mailbox {
 public:
  // Drives progress. Throws if the connection cannot be made.
  bool established();

 protected:
  enum class State : uint8_t { kFree, kOpen, kDone, kFailed };

  // A transfer whose end can be seen without the endpoint's lock.
  template <class Transfer>
  struct Tracked : Transfer {
    Connection* connection = nullptr;
    std::atomic<State> state{State::kFree};

    void on_done() override { connection->settle(state, State::kDone); }
    void on_failed(const net::Failure& failure) override {
      connection->remember(failure.error);
      connection->settle(state, State::kFailed);
    }
  };

  struct Slot final : Request, Tracked<Message> {
    const Region* registration = nullptr;
    Region memory;

    std::optional<size_t> test() override;
  };

  explicit Connection(std::shared_ptr<Engine> shared);

  // Callbacks may come between these two, so the most derived class calls them. `open` needs the lock.
  void open();
  void shut();

  // All of these need the endpoint's lock. `free_slot` gives null if all are taken.
  void meet(std::shared_ptr<net::Link> link, uint32_t peer_mailbox);
  Slot* free_slot();
  Request* post(Slot& slot, Region memory, const Region* registration);
  void give_up(const Error& error);

  Engine& engine() const { return *engine_; }
  net::Endpoint& endpoint() const { return endpoint_; }
  uint32_t mailbox() const { return mailbox_; }
  uint64_t last_size() const { return last_size_; }
  bool has_peer() const { return link_ != nullptr; }

 private:
  template <class Transfer>
  void start(Tracked<Transfer>& transfer, uint32_t sequence, uint32_t tag);
  template <class Transfer>
  void stop(Tracked<Transfer>& transfer, const Error& error);
  void settle(std::atomic<State>& state, State end);
  void remember(const Error& error);
  // The state after at most one pass of progress. Throws instead of giving kFailed.
  State advance(const std::atomic<State>& state);
  void stop_using(const Region& registered) override;
  void on_tick(Time now) override;
  Duration time_to_move_open_bytes() const;

  const std::shared_ptr<Engine> engine_;
  net::Endpoint& endpoint_;
  std::shared_ptr<net::Link> link_;
  uint32_t mailbox_ = 0;
  uint32_t peer_mailbox_ = 0;
  uint32_t sequence_ = 0;
  std::optional<Error> failure_;  // the first; written once, before any state shows kFailed

  std::atomic<uint64_t> last_size_{0};  // of the latest message that test has reported
  int open_ = 0;
  bool moved_ = false;  // since the last tick
  bool logged_late_ = false;
  Time waiting_since_;

  Tracked<Welcome> welcome_;
  std::array<Slot, abi::kMaxRequests> slots_;
};

class Sender final : public Connection<net::Send, net::Receive> {
 public:
  Sender(std::shared_ptr<Engine> shared, const net::Contact& receiver, int priority);
  ~Sender() override { shut(); }

  // Gives null while all slots are taken.
  Request* send(const void* data, size_t size, const Region* registration);

 private:
  void on_notice(const std::shared_ptr<net::Link>& link, std::span<const std::byte> notice) override;

  const int priority_;
};

// Takes the first sender that calls.
class Receiver final : public Connection<net::Receive, net::Send> {
 public:
  explicit Receiver(std::shared_ptr<Engine> shared);
  ~Receiver() override { shut(); }

  net::Contact contact() const { return {endpoint().card(), mailbox()}; }

  // Gives null while all slots are taken. `unmarked` says that this call lacks the mark which NCCL, from 2.24, puts on
  // receives whose flags the GPU watches. Only then can the bytes land in any order.
  Request* receive(void* data, size_t capacity, const Region* registration, bool unmarked);

 private:
  void on_notice(const std::shared_ptr<net::Link>& link, std::span<const std::byte> notice) override;

  const bool trusts_marks_;
};

}  // namespace sennit::plugin
