#include "work.h"

#include <c10/core/StreamGuard.h>

#include <limits>

#include "c_api_internal.h"
#include "courier.h"
#include "errors.h"
#include "interpreter.h"
#include "membership.h"
#include "process.h"
#include "streams.h"

namespace sennit::pytorch {
namespace {

// How often a wait looks for Ctrl-C.
constexpr double kSliceSeconds = 0.1;

}  // namespace

Work::Work(std::shared_ptr<Membership> membership, Job job, const std::optional<std::vector<at::Tensor>>& profiled)
    : c10d::Work(membership->rank(), job.type, job.title, profiled),
      membership_(std::move(membership)),
      job_(std::move(job)),
      has_copies_(!job_.copies.empty()),
      open_requests_(job_.requests.size()) {}

// NOLINTNEXTLINE(bugprone-exception-escape)
void Work::on_notice(void* work, int status, const char* failure, int peer) noexcept {
  static_cast<Work*>(work)->note_end(1, status, failure, peer);
}

// Landing takes `state_` before the membership lets go, so no reference that is dropped here is the last.
void Work::note_end(size_t requests, int status, const char* failure, int peer) {
  std::lock_guard lock(state_);
  if (status != SENNIT_OK && status_ == SENNIT_OK) {
    status_ = status;
    failure_ = failure;
    if (holds_a_stream_) membership_->note_missed(status_, job_.title, failure_);
  }
  open_requests_ -= requests;
  if (open_requests_ > 0) return;
  source_ = peer;
  end_time_ = std::chrono::steady_clock::now();
  std::atomic_ref(ended_).store(true, std::memory_order_release);
  if (future_ || outcome_ || (has_copies_ && !job_.waited_for_at_once && waiters_ == 0)) {
    auto errand = [self = c10::intrusive_ptr<Work>::reclaim_copy(this)] {
      self->land();
      self->deliver();
    };
    of_this_process<Courier>().send(std::move(errand), wanted_by_callback_);
  }
}

bool Work::await(double seconds) {
  if (has_ended()) return true;
  WithoutGil unlocked;
  std::shared_ptr<sennit_group> group = membership_->group();
  if (!group) return true;  // closing ends every job first
  struct Waiting {
    Work& work;
    ~Waiting() {
      --work.waiters_;
      work.given_up_ = !work.has_ended();
    }
  } waiting{*this};
  ++waiters_;
  const double deadline = monotonic_seconds() + seconds;
  for (double left = seconds; left > 0; left = deadline - monotonic_seconds()) {
    check(sennit_internal_wait(group.get(), &ended_, std::min(left, kSliceSeconds)), job_.title);
    if (has_ended()) return true;
    run_signal_handlers();
  }
  return has_ended();
}

bool Work::land(bool may_wait) {
  if (landed_) return true;
  membership_->require_this_process();
  // Freeing a tensor may need the GIL, so these go after the lock.
  decltype(Job::memory) memory;
  decltype(Job::copies) copies;
  decltype(lands_after_) earlier;
  std::unique_lock landing(landing_, std::try_to_lock);
  if (!landing && !may_wait) return false;
  if (!landing) {
    WithoutGil unlocked;
    landing.lock();
    landing.unlock();
    return true;
  }
  if (landed_) return true;
  { std::lock_guard notice_has_left(state_); }
  finish(make_copies());
  memory.swap(job_.memory);
  copies.swap(job_.copies);
  earlier.swap(lands_after_);
  landed_ = true;
  landing.unlock();
  membership_->forget(*this);
  return true;
}

std::exception_ptr Work::make_copies() {
  try {
    if (status_ != SENNIT_OK) raise(status_, job_.title, failure_);
    for (const auto& earlier : lands_after_) earlier->land();
    if (job_.copies.empty()) return nullptr;
    Unobserved unobserved;
    c10::OptionalStreamGuard on_its_stream(job_.landing);
    for (const auto& copy : job_.copies) copy();
    if (job_.landing) job_.landing->synchronize();
    return nullptr;
  } catch (const std::exception&) {
    return std::current_exception();
  }
}

void Work::deliver() {
  std::unique_lock lock(state_);
  Future future = future_;
  Future outcome = outcome_;
  bool marks_future = future && !std::exchange(future_claimed_, true);
  bool marks_outcome = outcome && !std::exchange(outcome_claimed_, true);
  lock.unlock();
  if (marks_future) {
    // A future makes its consumers wait for the work that is in the current stream now, so that must not be a busy one.
    c10::OptionalStreamGuard on_its_stream(job_.landing);
    exception_ ? future->setError(report()) : future->markCompleted(value());
  } else if (future && !future->completed()) {
    // Another thread is about to mark it. This does not wait for the callbacks.
    WithoutGil unlocked;
    future->wait();
  }
  if (marks_outcome) {
    auto failure = status_ == SENNIT_TIMED_OUT ? c10d::WorkResult::TIMEOUT : c10d::WorkResult::COMM_ERROR;
    outcome->markCompleted(static_cast<int64_t>(exception_ ? failure : c10d::WorkResult::SUCCESS));
  }
}

c10::IValue Work::value() const {
  if (job_.lists.empty()) return job_.results;
  return job_.lists;
}

bool Work::wait(std::chrono::milliseconds timeout) {
  // A send or receive may stay posted for ever, as in Gloo. The group's timeout counts from the wait.
  bool own_limit = timeout > kNoTimeout;
  if (!own_limit && hold_current_stream()) return true;
  double limit = own_limit ? to_seconds(timeout) : job_.is_point_to_point() ? membership_->timeout() : 0;
  if (!await(limit > 0 ? limit : std::numeric_limits<double>::infinity())) time_out(limit, !own_limit);
  land();
  deliver();
  if (exception_) std::rethrow_exception(report());
  return true;
}

// The exception of a job that has landed, on its way to the program.
std::exception_ptr Work::report() {
  if (status_ != SENNIT_OK && status_ != SENNIT_INVALID_ARGUMENT) membership_->note_reported();
  return exception_;
}

// False if the host must wait instead.
bool Work::hold_current_stream() {
  if (!job_.stream || marks_.size() < job_.requests.size() || has_ended()) return false;
  membership_->require_this_process();
  c10::Stream stream = current_stream(job_.stream->device());
  for (uint64_t mark : marks_) {
    if (sennit_internal_hold_stream(mark, stream.native_handle()) == SENNIT_OK) continue;
    static std::atomic<bool> warned = false;
    if (!warned.exchange(true)) warn(c10::str("cannot hold a stream, so the host waits: ", sennit_last_error()));
    return false;
  }
  {
    // Either this wait raises a failure, or the failure's notice finds the flag.
    std::lock_guard lock(state_);
    if (status_ != SENNIT_OK) return false;
    holds_a_stream_ = true;
  }
  membership_->hand_over();
  return true;
}

void Work::time_out(double seconds, bool for_good) {
  std::string cause = c10::str("timed out after ", seconds, " s");
  if (job_.is_point_to_point())
    cause += job_.peer < 0 ? " waiting for any rank" : c10::str(" waiting for rank ", job_.peer);
  if (for_good) membership_->abort(c10::str(job_.title, " ", cause));
  const char* cure =
      for_good ? "; if that is no fault, raise the group's timeout" : "; it goes on, and can be waited for again";
  raise(SENNIT_TIMED_OUT, job_.title, cause + cure);
}

bool Work::isCompleted() {
  if (!has_ended() || !land(false)) return false;
  deliver();
  return true;
}

bool Work::isSuccess() const { return !exception(); }

std::exception_ptr Work::exception() const {
  if (has_ended()) const_cast<Work*>(this)->land();
  return c10d::Work::exception();
}

int Work::sourceRank() const {
  TORCH_CHECK(job_.role == Role::kReceive, job_.title, " has no source rank; only a receive has");
  TORCH_CHECK(job_.peer >= 0 || (has_ended() && status_ == SENNIT_OK),
              "the source of a receive from any rank is known only once it has succeeded; wait for it first");
  return job_.peer >= 0 ? job_.peer : source_;
}

std::vector<at::Tensor> Work::result() {
  TORCH_CHECK(has_ended() || holds_a_stream_, job_.title, " has no result yet; wait for it first");
  if (exception()) std::rethrow_exception(report());
  return job_.results;
}

void Work::abort() {
  if (!has_ended()) membership_->abort(c10::str("the program aborted ", job_.title));
}

Work::Future Work::getFuture() {
  c10::TypePtr tensors = c10::ListType::ofTensors();
  std::vector<c10::Device> devices;
  if (job_.stream) devices.push_back(job_.stream->device());
  return future_in(future_, job_.lists.empty() ? tensors : c10::ListType::create(tensors), std::move(devices));
}

Work::Future Work::getFutureResult() { return future_in(outcome_, c10::IntType::get(), {}); }

Work::Future Work::future_in(Future& slot, const c10::TypePtr& type, std::vector<c10::Device> devices) {
  membership_->require_this_process();
  if (of_this_process<Courier>().closing()) await(std::numeric_limits<double>::infinity());
  std::unique_lock lock(state_);
  if (!slot) slot = c10::make_intrusive<c10::ivalue::Future>(type, std::move(devices));
  Future future = slot;
  wanted_by_callback_ |= Courier::is_this_thread();
  bool ended = has_ended();
  lock.unlock();
  if (ended) {
    land();
    deliver();
  } else {
    membership_->hand_over();  // whoever waits for a future does not drive the engine
  }
  return future;
}

std::optional<double> Work::finished_at() const {
  return has_ended() ? std::optional(to_seconds(end_time_.time_since_epoch())) : std::nullopt;
}

}  // namespace sennit::pytorch
