#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <tuple>

#include "collectives/call.h"
#include "collectives/engine.h"
#include "collectives/held.h"
#include "collectives/lookout.h"
#include "collectives/scheduler.h"
#include "collectives/watchdog.h"

namespace sennit {

inline Group& group_of(const Operation& operation) { return *operation.group; }
inline Group& group_of(const Held& held) { return held.group(); }
inline Call gathering_of(const Held& held, uint64_t block, int priority) { return held.gathering(block, priority); }
inline uint64_t blocks_of(const Held& held) { return held.blocks(); }
inline Range part_of(const Held& held, uint64_t block) { return held.part(block); }

// One rank's membership of a group. Several members of one group may share an engine. Thread-safe, but all ranks must
// post a group's collectives in the same order. Call everything without the endpoint's lock.
// A failure is final: it ends every operation on every member, and later calls throw it again.
class Group final : private net::Mailbox, private Scheduler::Listener, private Lookout::Listener {
 public:
  explicit Group(std::shared_ptr<Engine> engine);

  // Cancels what is open, and never waits for a peer.
  ~Group() override;

  // What the other members need for `join`.
  net::Contact contact() const;

  // Blocks, up to the start-up limit, until all members have joined and agree on the settings. It returns on all of
  // them or throws on all of them.
  void join(std::span<const net::Contact> members, int rank);

  // A collective. Ranks of one colour form a group, ordered by key and then by rank. A negative colour gives null.
  std::unique_ptr<Group> split(int color, int key);

  int rank() const { return roster_.rank(); }
  int size() const { return roster_.size(); }
  int ranks_on_host() const;

  // How long an operation may go without progress while its peers live. Starts as SENNIT_TIMEOUT.
  void set_timeout(std::optional<Duration> timeout);

  // Never refuses for lack of room. Throws on bad arguments, having started nothing.
  // With `rank_order`, sums are formed as under SENNIT_DETERMINISTIC.
  Operation* post(const Call& call, bool rank_order = false);

  // Makes a call that is about to be posted one on device buffers, which starts after the work now in `stream`.
  // Throws on bad arguments, having started nothing. Any other failure is the group's.
  void put_on_stream(Call& call, cuda::Stream stream, std::optional<int> ordinal);

  // The group's one GPU, which the first call chooses and loads. A call on device buffers needs it. Only after `join`.
  device::Gpu& use_gpu(cuda::Context context);

  // A receive of the first message with its tag, from any other member, that no receive is posted for.
  Operation* post_from_any(Call call);

  // The next collective or release starts only when the collectives before it have ended, and later ones wait with it.
  // Such releases keep their place in the order, which must then be the same on all ranks.
  void fence();

  // Post and wait in one.
  void run(const Call& call);

  // Starts the reduction of an all-reduce, in blocks of `block_count` elements (0: one block).
  std::pair<Held*, Operation*> hold(const Call& call, uint64_t block_count);
  // `call` is the block's gathering.
  Operation* release(Held* held, uint64_t block, const Call& call);

  // These two drive progress. Once they return true, return from waiting or throw, the operation is gone.
  bool test(Operation* operation);
  void wait(Operation* operation);

  // As sennit_stream_wait and sennit_internal_mark.
  void wait_in_stream(Operation* operation, cuda::Stream stream);
  uint64_t mark(Operation* operation);

  // In place of test and wait. The observer may hear before this returns. `timeout`, if set, replaces the group's.
  void detach(Operation* operation, Observer observer, std::optional<Duration> timeout);
  // Drives progress until an observer has set `done`, or until the deadline.
  void wait_until(const bool& done, Time deadline);
  void hand_over() { endpoint().hand_over(); }

  // Fails the group here and on the other members. On return no caller's memory is in use.
  void abort(const std::string& reason);

  // Throws the group's failure, even if the GPU has yet to let go of the buffers. The operations stay open.
  // Takes no lock while the group is healthy.
  void report_failure();

  // As abort, but silent if nothing is open: for a teardown that may be an orderly one.
  void cancel_open(const std::string& reason);

  // Ends what is open, and the membership. Open sends and receives fail only the members that wait for them.
  void leave();

 private:
  net::Endpoint& endpoint() const { return engine_->endpoint(); }

  device::Gpu* gpu_if_healthy();

  // These need the endpoint's lock.
  void require_health() const;
  Operation& new_operation(const Call& call, bool rank_order = false);
  Operation& launch(const Call& call, bool rank_order = false);
  void succeed(Operation& operation);
  void tell_observer(Operation& operation);
  void collect(Operation& operation);
  void discard(Operation& operation);
  bool any_open() const;
  void fail_here(const Error& error, int origin);
  void fail_everywhere(const Error& error, int origin);
  void tell_members();
  void end_failed();
  void await_drain(net::Endpoint::Lock& lock);
  uint32_t take_pair_sequence(const Operation& operation);
  void lose_server(size_t server, std::string_view why);
  void notice_lost_server(size_t server, std::string_view why);
  void use_servers(const std::vector<servers::Posting>& postings);

  void agree();
  std::vector<servers::Posting> find_servers(const Cluster& cluster);

  void on_notice(const std::shared_ptr<net::Link>& link, std::span<const std::byte> notice) override;
  void on_early() override { lookout_.match(); }
  void on_tick(Time now) override;
  void report(net::Status& status) const override;
  void on_unmatched(net::Link& link, uint32_t theirs, const net::Key& key, const net::Signature& signature) override;
  void on_finished(Operation& operation) override;
  void on_failed(const Operation& operation, const Setback& setback) override;
  void on_drained() override { end_failed(); }
  void on_stalled(const Error& error) override;
  uint32_t next_receive(int peer, uint32_t tag) const override;
  void on_sender_found(Operation& receive, int peer) override;
  void on_senders_lost(const Operation& receive, const Setback& setback) override { on_failed(receive, setback); }

  std::shared_ptr<Engine> engine_;
  Roster roster_;
  Cluster cluster_;
  unsigned generation_ = 0;
  servers::Pool pool_{roster_};
  Scheduler scheduler_{roster_, cluster_, pool_, *this};
  Watchdog watchdog_{roster_};
  Lookout lookout_{roster_, *this};

  uint32_t next_sequence_ = 0;
  bool fence_next_ = false;
  std::map<std::tuple<Collective, int, uint32_t>, uint32_t> next_of_pair_;  // by direction, peer and tag

  // A caller may still refer to these. An operation is the group's until test or wait has reported its end.
  List<Operation, ByOwner> operations_;
  List<Held> helds_;
  Recycler<Operation> idle_operations_{64};

  std::optional<Error> failure_;
  std::atomic<bool> has_failed_{false};  // for asking without the lock
  int failure_origin_ = -1;
  bool drained_ = true;  // false while the GPU still has work of failed operations
};

}  // namespace sennit
