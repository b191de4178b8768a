#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <tuple>

#include "base/log.h"
#include "base/recycler.h"
#include "collectives/block.h"
#include "collectives/servers/messages.h"

namespace sennit::servers {

// A server's work for one group. It starts on a part only when every host has ordered it, so a part that has memory
// waits for nothing but the network, whatever order the workers keep. Used under the endpoint's lock.
//
// On any trouble it just ends. Its workers then find the mailbox closed, and do without this server.
class Session final : private net::Mailbox {
 public:
  // Where a part that is ready stands among those of all groups: least first.
  using Turn = std::pair<int64_t, uint64_t>;

  class Listener {
   public:
    virtual ~Listener() = default;
    // A part has become ready, or has given back its memory.
    virtual void on_change() = 0;
  };

  Session(Engine& engine, const Application& application, std::string origin, Listener& listener);
  ~Session() override;

  // What a group is sure to get: room for one part, and for what its ranks may send ahead of a grant.
  static uint64_t reservation(const Application& application);

  uint32_t mailbox() const { return roster_.mailbox(); }
  uint64_t reserved() const { return reservation(application_); }
  bool has_ended() const { return ended_; }

  // The memory of its parts in flight.
  uint64_t memory() const { return memory_; }

  // These three are about the most urgent part that is ready.
  std::optional<Turn> next_turn() const;
  uint64_t next_memory() const;
  void start_next();

 private:
  class Sum;
  using Name = std::tuple<uint32_t, uint32_t, uint32_t>;  // sequence, block and lane

  struct Part {
    Order order;
    uint32_t orders = 0;
  };

  void on_notice(const std::shared_ptr<net::Link>& link, std::span<const std::byte> notice) override;
  void on_tick(Time now) override;
  void report(net::Status& status) const override;

  void take(const Order& order);
  uint64_t memory_of(const Order& order) const;
  void finish(Sum& sum);
  void retire(Sum& sum);
  void end(LogLevel level, const std::string& why);

  Application application_;
  std::string origin_;
  Listener& listener_;
  Roster roster_;
  uint32_t seated_ = 0;
  std::map<Name, Part> awaited_;
  std::map<Turn, Order> ready_;
  List<Sum> running_;
  Recycler<Sum> sums_;
  uint64_t memory_ = 0;
  uint64_t parts_done_ = 0;
  Time last_whole_ = Clock::now();  // when all its seats were last taken and heard from
  bool ended_ = false;
};

}  // namespace sennit::servers
