// How a group finds out that it has failed, and how all its members come to know.
#include <cstring>

#include "base/log.h"
#include "collectives/group.h"
#include "collectives/signature.h"

namespace sennit {
namespace {

// In a larger group the news spreads over the links in use, from member to member.
constexpr int kTellAllUpTo = 32;

Error disagreement(const Operation& operation, int rank, const net::Signature& mine, int peer,
                   const net::Signature& theirs) {
  if (!operation.shape.exchanges.empty() && mine.shape == theirs.shape) {
    return {Fault::kMismatch, text("ranks disagree on an {}: rank {} has {} elements for an exchange with rank {}, "
                                   "which has {}",
                                   describe(mine), rank, mine.count, peer, theirs.count)};
  }
  return {Fault::kMismatch, text("ranks disagree on a call: rank {} has {}, but rank {} has {}", rank, describe(mine),
                                 peer, describe(theirs))};
}

}  // namespace

bool Group::any_open() const {
  return !scheduler_.collectives().empty() || !scheduler_.independents().empty() || lookout_.waiting();
}

void Group::abort(const std::string& reason) {
  net::Endpoint::Lock lock = endpoint().lock();
  fail_everywhere({Fault::kAborted, text("rank {} aborted the group: {}", rank(), printable(reason))}, rank());
  await_drain(lock);
}

void Group::cancel_open(const std::string& reason) {
  net::Endpoint::Lock lock = endpoint().lock();
  if (any_open()) {
    fail_everywhere({Fault::kAborted, text("rank {} gave up open operations: {}", rank(), printable(reason))}, rank());
  }
  await_drain(lock);
}

void Group::leave() {
  net::Endpoint::Lock lock = endpoint().lock();
  if (failure_) return await_drain(lock);
  bool needed = !scheduler_.collectives().empty();
  fail_here({Fault::kPeerLost, text("rank {} left the group with operations still open", rank())}, rank());
  needed ? tell_members() : endpoint().close(roster_.mailbox());
  await_drain(lock);
}

void Group::report_failure() {
  if (!has_failed_.load(std::memory_order_relaxed)) return;
  net::Endpoint::Lock lock = endpoint().lock();
  require_health();
}

void Group::await_drain(net::Endpoint::Lock& lock) { drained_ ? endpoint().flush() : endpoint().wait(lock, drained_); }

void Group::fail_here(const Error& error, int origin) {
  failure_ = error;
  has_failed_.store(true, std::memory_order_relaxed);
  failure_origin_ = origin;
  scheduler_.stop();
  lookout_.stop();
  pool_.leave();
  end_failed();
  if (!drained_ && error.fault() == Fault::kTimedOut) {
    log(LogLevel::kWarn, "{}; the call ends once the GPU has finished the work that it was given", error.what());
  }
}

// An operation on device buffers ends only when the GPU has let go of them.
void Group::end_failed() {
  drained_ = !scheduler_.draining();
  for (Operation* operation = operations_.first(); operation != nullptr; operation = operations_.after(*operation)) {
    if (operation->done || (operation->shape.on_device && !drained_)) continue;
    operation->end(true);
    if (operation->observer.on_end != nullptr) tell_observer(*operation);
  }
}

void Group::fail_everywhere(const Error& error, int origin) {
  if (failure_) return;
  fail_here(error, origin);
  log(LogLevel::kDebug, "a group has failed: {}", error.what());
  tell_members();
}

void Group::tell_members() {
  if (!failure_ || size() == 0) return;
  Notice head{Notice::Kind::kFailure, failure_origin_, static_cast<int32_t>(failure_->fault())};
  std::string notice(reinterpret_cast<const char*>(&head), sizeof head);
  notice += failure_->what();
  notice.resize(std::min(notice.size(), net::kMaxNoticeBytes));
  bool tell_all = failure_origin_ == rank() && size() <= kTellAllUpTo;
  for (int peer = 0; peer < size(); ++peer) {
    if (peer == rank() || peer == failure_origin_ || !(tell_all || roster_.has_used(peer))) continue;
    roster_.notify(peer, std::as_bytes(std::span(notice)));
  }
  // A member that the news misses finds the mailbox closed.
  endpoint().close_as_failed(roster_.mailbox());
}

void Group::on_notice(const std::shared_ptr<net::Link>& /*link*/, std::span<const std::byte> notice) {
  Notice head;
  if (notice.size() < sizeof head) return;
  std::memcpy(&head, notice.data(), sizeof head);
  std::string_view words(reinterpret_cast<const char*>(notice.data()) + sizeof head, notice.size() - sizeof head);
  if (head.kind == Notice::Kind::kServerLost) return lose_server(static_cast<size_t>(head.value), printable(words));
  if (head.kind != Notice::Kind::kFailure) return watchdog_.on_notice(head, next_sequence_, scheduler_);
  bool known = head.value >= static_cast<int>(Fault::kMismatch) && head.value <= static_cast<int>(Fault::kInternal);
  fail_everywhere({known ? static_cast<Fault>(head.value) : Fault::kInternal, printable(words)}, head.rank);
}

void Group::on_failed(const Operation& operation, const Setback& setback) {
  const auto& [failure, peer, mine] = setback;
  if (roster_.is_server(peer)) return notice_lost_server(peer - size(), failure.error.what());
  if (failure.theirs) return fail_everywhere(disagreement(operation, rank(), mine, peer, *failure.theirs), rank());
  Fault fault = failure.error.fault();
  std::string call = describe(operation.signature);
  const char* cause = failure.error.what();
  if (peer < 0) {
    fault = fault == Fault::kInvalidArgument ? Fault::kInternal : fault;
    fail_everywhere({fault, text("rank {} failed in {}: {}", rank(), call, cause)}, rank());
  } else if (fault == Fault::kMismatch) {
    fail_everywhere({fault, text("rank {} and rank {} disagree on {}: {}", rank(), peer, call, cause)}, rank());
  } else if (fault != Fault::kPeerLost) {
    fail_everywhere({fault, text("rank {} failed in {} with rank {}: {}", rank(), call, peer, cause)}, rank());
  } else {
    fail_everywhere({fault, text("rank {} is gone: {} (seen by rank {} in {})", peer, cause, rank(), call)}, rank());
  }
}

// Ranks that disagree may run different schedules, whose messages never match.
void Group::on_unmatched(net::Link& link, uint32_t theirs, const net::Key& key, const net::Signature& signature) {
  if (key.tag >= kReadyToReceiveTag) return;
  const auto& open = scheduler_.collectives();
  Operation* operation = open.first();
  while (operation != nullptr && static_cast<int32_t>(key.sequence - operation->sequence) > 0) {
    operation = open.after(*operation);
  }
  if (operation == nullptr || operation->sequence != key.sequence) return;
  const net::Signature& mine = operation->signature;
  // The counts of an exchange are compared when its first piece is matched.
  if (operation->shape.exchanges.empty() ? mine == signature : mine.shape == signature.shape) return;
  fail_everywhere(disagreement(*operation, rank(), mine, roster_.rank_at(link, theirs), signature), rank());
}

void Group::on_tick(Time now) {
  while (std::optional<servers::Pool::Trouble> trouble =
             pool_.find_trouble(now, watchdog_.shortest_timeout(scheduler_))) {
    notice_lost_server(trouble->server, trouble->why);
  }
  if (std::optional<Error> error = watchdog_.tick(now, scheduler_)) fail_everywhere(*error, rank());
}

}  // namespace sennit
