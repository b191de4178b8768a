// How a group finds out that it has failed, and how all its members come to know.
#include <cstring>

#include "base/log.h"
#include "collectives/group.h"
#include "collectives/signature.h"

namespace sennit {
namespace {

// The text of the error follows.
struct FailureNotice {
  int32_t fault = 0;
  int32_t origin = 0;
};

// In a larger group the news spreads over the links in use, from member to member.
constexpr int kTellAllUpTo = 32;

Error disagreement(int rank, const net::Signature& mine, int peer, const net::Signature& theirs) {
  return {Fault::kMismatch, text("ranks disagree on a call: rank {} has {}, but rank {} has {}", rank, describe(mine),
                                 peer, describe(theirs))};
}

}  // namespace

bool Group::any_open() const { return !scheduler_.collectives().empty() || !scheduler_.independents().empty(); }

void Group::abort(const std::string& reason) {
  net::Endpoint::Lock lock = endpoint().lock();
  fail_everywhere({Fault::kAborted, text("rank {} aborted the group: {}", rank(), printable(reason))}, rank());
  endpoint().flush();
}

void Group::cancel_open(const std::string& reason) {
  net::Endpoint::Lock lock = endpoint().lock();
  if (!any_open()) return;
  fail_everywhere({Fault::kAborted, text("rank {} gave up open operations: {}", rank(), printable(reason))}, rank());
  endpoint().flush();
}

void Group::fail_everywhere(const Error& error, int origin) {
  if (failure_) return;
  failure_ = error;
  failure_origin_ = origin;
  scheduler_.stop();
  for (Operation* operation = operations_.first(); operation != nullptr; operation = operations_.after(*operation)) {
    if (!operation->done) operation->end(true);
  }
  log(LogLevel::kDebug, "a group has failed: {}", error.what());
  tell_members();
}

void Group::tell_members() {
  if (!failure_ || size() == 0) return;
  FailureNotice head{static_cast<int32_t>(failure_->fault()), failure_origin_};
  std::string notice(reinterpret_cast<const char*>(&head), sizeof head);
  notice += failure_->what();
  notice.resize(std::min(notice.size(), net::kMaxNoticeBytes));
  bool tell_all = failure_origin_ == rank() && size() <= kTellAllUpTo;
  for (int peer = 0; peer < size(); ++peer) {
    if (peer == rank() || peer == failure_origin_ || !(tell_all || roster_.has_used(peer))) continue;
    endpoint().notify(roster_.link(peer), roster_.contact(peer).mailbox, std::as_bytes(std::span(notice)));
  }
  // A member that the news misses finds the mailbox closed.
  endpoint().close(roster_.mailbox());
}

void Group::on_notice(const std::shared_ptr<net::Link>& /*link*/, std::span<const std::byte> notice) {
  FailureNotice head;
  if (notice.size() < sizeof head) return;
  std::memcpy(&head, notice.data(), sizeof head);
  bool known = head.fault >= static_cast<int>(Fault::kMismatch) && head.fault <= static_cast<int>(Fault::kInternal);
  std::string_view words(reinterpret_cast<const char*>(notice.data()) + sizeof head, notice.size() - sizeof head);
  fail_everywhere({known ? static_cast<Fault>(head.fault) : Fault::kInternal, printable(words)}, head.origin);
}

void Group::on_failed(const Operation& operation, int peer, const net::Failure& failure) {
  if (failure.theirs) return fail_everywhere(disagreement(rank(), operation.signature, peer, *failure.theirs), rank());
  Fault fault = failure.error.fault();
  std::string call = describe(operation.signature);
  const char* cause = failure.error.what();
  if (peer < 0) {
    fault = fault == Fault::kInvalidArgument ? Fault::kInternal : fault;
    fail_everywhere({fault, text("rank {} failed in {}: {}", rank(), call, cause)}, rank());
  } else if (fault == Fault::kMismatch) {
    fail_everywhere({fault, text("rank {} and rank {} disagree on {}: {}", rank(), peer, call, cause)}, rank());
  } else {
    fail_everywhere({fault, text("rank {} is gone: {} (seen by rank {} in {})", peer, cause, rank(), call)}, rank());
  }
}

// Ranks that disagree may run different schedules, whose messages never match.
void Group::on_unmatched(net::Link& link, uint32_t theirs, const net::Key& key, const net::Signature& signature) {
  if (key.tag == kPointToPointTag) return;
  const auto& open = scheduler_.collectives();
  Operation* operation = open.first();
  while (operation != nullptr && static_cast<int32_t>(key.sequence - operation->sequence) > 0) {
    operation = open.after(*operation);
  }
  if (operation == nullptr || operation->sequence != key.sequence || operation->signature == signature) return;
  fail_everywhere(disagreement(rank(), operation->signature, roster_.rank_at(link, theirs), signature), rank());
}

void Group::on_tick(Time now) {
  if (std::optional<Error> error = watchdog_.tick(now, scheduler_, rank())) fail_everywhere(*error, rank());
}

}  // namespace sennit
