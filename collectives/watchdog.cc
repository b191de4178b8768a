#include "collectives/watchdog.h"

#include <algorithm>

#include "base/log.h"
#include "base/split.h"
#include "collectives/signature.h"

namespace sennit {
namespace {

// Time in which this process stood still is not the peers' fault.
constexpr Duration kLongestTick = std::chrono::milliseconds(200);
// For the answers to a roll call. It also lets a rank that has lost the heartbeat of a dead one speak first.
constexpr Duration kGrace = std::chrono::milliseconds(400);
constexpr Duration kLogAfter = std::chrono::seconds(60);
// Passing on more names would flood a large group in which many are late.
constexpr size_t kMostNamesSpread = 8;

uint64_t progress_of(const Operation& operation) {
  uint64_t progress = uint64_t{operation.next_block} << 40;
  for (Block* block = operation.blocks.first(); block != nullptr; block = operation.blocks.after(*block)) {
    progress += block->progress();
  }
  return progress;
}

// Ranks, and after them servers.
std::set<int> peers_awaited_by(const Operation& operation) {
  std::set<int> peers;
  for (Block* block = operation.blocks.first(); block != nullptr; block = operation.blocks.after(*block)) {
    block->awaited_peers(peers);
  }
  return peers;
}

std::vector<int> awaited_by(const Operation& operation, const Roster& roster) {
  std::set<int> peers = peers_awaited_by(operation);
  return {peers.begin(), peers.lower_bound(roster.size())};
}

bool awaits_stream(const Scheduler& scheduler, uint32_t sequence) {
  const auto& open = scheduler.collectives();
  Operation* operation = open.first();
  while (operation != nullptr && operation->sequence != sequence) operation = open.after(*operation);
  return operation != nullptr && operation->awaits_stream();
}

// Its ranks are all ready, and others have the window and the memory.
bool awaits_turn(const Operation& operation) {
  return operation.ListNode<ByTurn>::linked() && operation.blocks_in_flight == 0;
}

}  // namespace

std::optional<Error> Watchdog::tick(Time now, const Scheduler& scheduler) {
  Duration elapsed = std::min(now - std::exchange(last_tick_, now), kLongestTick);
  // A younger collective may be waiting for room on some rank. The oldest never is.
  Operation* oldest = scheduler.collectives().first();
  std::optional<Error> error = oldest != nullptr ? watch(*oldest, elapsed, shortest_timeout(scheduler)) : std::nullopt;
  const auto& independents = scheduler.independents();
  for (Operation* other = independents.first(); other != nullptr && !error; other = independents.after(*other)) {
    error = watch(*other, elapsed, timeout_of(*other));
  }
  return error;
}

Duration Watchdog::timeout_of(const Operation& operation) const {
  return operation.timeout.value_or(timeout_.value_or(Operation::kNoTimeout));
}

// The oldest collective holds up the others, so their own timeouts apply to it.
Duration Watchdog::shortest_timeout(const Scheduler& scheduler) const {
  if (scheduler.collectives().empty()) return Operation::kNoTimeout;
  Duration shortest = timeout_of(*scheduler.collectives().first());
  for (const List<Operation, ByAge>* open : {&scheduler.collectives(), &scheduler.fenced_off()}) {
    for (Operation* operation = open->first(); operation != nullptr; operation = open->after(*operation)) {
      shortest = std::min(shortest, operation->timeout.value_or(shortest));
    }
  }
  return shortest;
}

std::optional<Error> Watchdog::watch(Operation& operation, Duration elapsed, Duration timeout) {
  uint64_t progress = progress_of(operation);
  bool moved = std::exchange(operation.progress_seen, progress) != progress || awaits_turn(operation);
  Duration before = std::exchange(operation.stalled_for, moved ? Duration() : operation.stalled_for + elapsed);
  auto passed = [&](Duration mark) { return before < mark && operation.stalled_for >= mark; };

  Duration log_after = std::min(kLogAfter, timeout / 2);
  if (passed(log_after)) call_roll(operation, 0);
  if (passed(log_after + kGrace)) log(LogLevel::kWarn, "{}", describe_stall(operation, log_after));
  // A silent peer is given up at a limit of its own, which may come first.
  Duration log_silence_after = roster_.engine().endpoint().settings().silence_limit() * 2 / 3;
  if (log_silence_after < log_after && passed(log_silence_after) && !silent_among_awaited(operation).empty()) {
    log(LogLevel::kWarn, "{}", describe_stall(operation, log_silence_after));
  }
  if (timeout == Operation::kNoTimeout) return std::nullopt;
  if (passed(timeout)) call_roll(operation, 1);
  if (operation.stalled_for < timeout + kGrace) return std::nullopt;
  return Error(Fault::kTimedOut,
               text("{}; if that is no fault, raise the group's timeout, which is SENNIT_TIMEOUT unless the "
                    "program set one",
                    describe_stall(operation, timeout)));
}

void Watchdog::call_roll(const Operation& operation, int round) {
  if (operation.independent || !follow(operation.sequence, round)) return;
  for (int peer : awaited_by(operation, roster_)) tell(peer, Notice::Kind::kRollCall, roster_.rank());
}

// Makes this roll call the latest, unless a later one is known.
bool Watchdog::follow(uint32_t sequence, int round) {
  auto ahead = static_cast<int32_t>(sequence - sequence_);
  if (round_ < 0 || ahead > 0 || (ahead == 0 && round > round_)) {
    sequence_ = sequence;
    round_ = round;
    late_.clear();
  }
  return sequence == sequence_ && round == round_;
}

void Watchdog::tell(int peer, Notice::Kind kind, int rank) {
  Notice notice{kind, rank, round_, sequence_};
  roster_.notify(peer, std::as_bytes(std::span(&notice, 1)));
}

void Watchdog::on_notice(const Notice& notice, uint32_t next_sequence, const Scheduler& scheduler) {
  if (notice.rank < 0 || notice.rank >= roster_.size() || !follow(notice.sequence, notice.value)) return;
  if (notice.kind == Notice::Kind::kRollCall) {
    if (static_cast<int32_t>(notice.sequence - next_sequence) >= 0 || awaits_stream(scheduler, notice.sequence)) {
      tell(notice.rank, Notice::Kind::kLate, roster_.rank());
    }
  } else if (late_.insert(notice.rank).second && late_.size() <= kMostNamesSpread) {
    for (int peer = 0; peer < roster_.size(); ++peer) {
      if (roster_.has_used(peer) && peer != notice.rank) tell(peer, Notice::Kind::kLate, notice.rank);
    }
  }
}

std::vector<int> Watchdog::silent_among_awaited(const Operation& operation) const {
  std::vector<int> ranks = awaited_by(operation, roster_);
  std::erase_if(ranks, [&](int peer) { return !roster_.engine().endpoint().silent(roster_.link(peer)); });
  return ranks;
}

std::string Watchdog::describe_awaited(const Operation& operation) const {
  if (operation.awaits_stream()) return text("the work before it in rank {}'s CUDA stream", roster_.rank());
  if (!operation.independent && operation.sequence == sequence_ && !late_.empty()) {
    return name_ranks(std::vector(late_.begin(), late_.end())) + " to start it";
  }
  if (std::vector<int> silent = silent_among_awaited(operation); !silent.empty()) {
    return name_ranks(silent) + ", from which no heartbeat comes";
  }
  std::vector<int> ranks = awaited_by(operation, roster_);
  std::string names = ranks.empty() ? "" : name_ranks(ranks);
  std::set<int> peers = peers_awaited_by(operation);
  if (auto server = peers.lower_bound(roster_.size()); server != peers.end()) {
    append_listed(names, "the reduction server " + roster_.server_name(*server), " and ");
  }
  return names.empty() ? "this rank's own work" : names;
}

std::string Watchdog::describe_stall(const Operation& operation, Duration waited) const {
  return text("{} has waited {:.3g} s for {}{}", describe(operation.signature), to_seconds(waited),
              describe_awaited(operation), operation.awaits_stream() ? "" : text(" (seen by rank {})", roster_.rank()));
}

}  // namespace sennit
