#pragma once

#include <array>
#include <atomic>
#include <memory>
#include <optional>

#include "plugin/abi/common.h"
#include "plugin/comm.h"
#include "plugin/flushes.h"

// NCCL's one-way connections. Each end is a mailbox of the process's endpoint, so a connection costs no socket.
//   1. The sender tells the receiver its mailbox in a notice.
//   2. The receiver answers with an empty message, the welcome. Waiting for it fails if the receiver is gone.
//   3. Messages follow, numbered from 0 at both ends, which matches them in posting order.
// If either end takes GPU memory, both mark their messages as direct. The handle and the notice say whether it does.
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
    const Registration* registration = nullptr;
    Region region;

    std::optional<size_t> test() override;
  };

  Connection(std::shared_ptr<Engine> shared, int pointer_kinds);

  // Callbacks may come between these two, so the most derived class calls them. `open` needs the lock.
  void open();
  void shut();

  // All of these need the endpoint's lock. `free_slot` gives null if all are taken.
  void meet(std::shared_ptr<net::Link> link, uint32_t peer_mailbox, bool peer_takes_gpu_memory);
  Slot* free_slot();
  Request* post(Slot& slot, const void* data, size_t size, const Registration* registration);
  void give_up(const Error& error);

  Engine& engine() const { return *engine_; }
  net::Endpoint& endpoint() const final { return endpoint_; }
  uint32_t mailbox() const { return mailbox_; }
  uint64_t last_size() const { return last_size_; }
  bool has_peer() const { return link_ != nullptr; }
  const net::Link& peer_link() const { return *link_; }

  void stop_using(const Registration& registered) override;

 private:
  template <class Transfer>
  void start(Tracked<Transfer>& transfer, uint32_t sequence, uint32_t tag);
  template <class Transfer>
  void stop(Tracked<Transfer>& transfer, const Error& error);
  void settle(std::atomic<State>& state, State end);
  void remember(const Error& error);
  // The state after at most one pass of progress. Throws instead of giving kFailed.
  State advance(const std::atomic<State>& state);
  void on_tick(Time now) override;
  void report(net::Status& status) const override;
  Duration time_to_move_open_bytes() const;

  const std::shared_ptr<Engine> engine_;
  net::Endpoint& endpoint_;
  std::shared_ptr<net::Link> link_;
  uint32_t mailbox_ = 0;
  uint32_t peer_mailbox_ = 0;
  uint32_t sequence_ = 0;
  bool direct_ = false;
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
  Sender(std::shared_ptr<Engine> shared, int pointer_kinds, const net::Contact& receiver,
         bool receiver_takes_gpu_memory, int priority);
  ~Sender() override { shut(); }

  // Gives null while all slots are taken.
  Request* send(const void* data, size_t size, const Registration* registration);

 private:
  void on_notice(const std::shared_ptr<net::Link>& link, std::span<const std::byte> notice) override;

  const int priority_;
};

// Takes the first sender that calls.
class Receiver final : public Connection<net::Receive, net::Send> {
 public:
  Receiver(std::shared_ptr<Engine> shared, int pointer_kinds);
  ~Receiver() override { shut(); }

  net::Contact contact() const { return {endpoint().card(), mailbox()}; }

  // Gives null while all slots are taken. `unmarked` says that this call lacks the mark which NCCL, from 2.24, puts on
  // receives whose flags the GPU watches. Only then can the bytes land in any order.
  Request* receive(void* data, size_t capacity, const Registration* registration, bool unmarked);

  // Makes a message that has landed at `data` visible to the GPU. Gives null if it is already.
  Request* flush(const void* data, const Registration* registration);

 private:
  void stop_using(const Registration& registered) override;
  void on_notice(const std::shared_ptr<net::Link>& link, std::span<const std::byte> notice) override;

  const bool trusts_marks_;
  const bool flushes_;
  Flushes open_flushes_;
};

}  // namespace sennit::plugin
