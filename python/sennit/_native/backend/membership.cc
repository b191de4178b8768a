#include "membership.h"

#include <ATen/record_function.h>

#include <algorithm>
#include <limits>

#include "c_api_internal.h"
#include "courier.h"
#include "errors.h"
#include "interpreter.h"

namespace sennit::pytorch {
namespace {

// For jobs that may never end: receives, and everything after the program has given up on one.
constexpr double kGraceSeconds = 2;

struct Memberships {
  std::mutex mutex;
  std::vector<std::weak_ptr<Membership>> all;
};

void warn_once_if_gpus_share_a_host(const sennit_group* group) {
  static std::atomic<bool> warned = false;
  if (warned) return;
  int ranks = sennit_internal_ranks_on_host(group);
  if (ranks < 2 || warned.exchange(true)) return;
  warn(c10::str(ranks, " ranks of a group share this host, and the sennit backend has no NVLink path between their ",
                "GPUs; \"cpu:sennit,cuda:nccl\" is likely to be faster"));
}

}  // namespace

std::shared_ptr<Membership> Membership::adopt(std::shared_ptr<sennit_group> group, bool in_order) {
  of_this_process<Courier>().start();
  auto membership = std::make_shared<Membership>(std::move(group), in_order);
  auto& known = of_this_process<Memberships>();
  std::lock_guard lock(known.mutex);
  std::erase_if(known.all, [](const auto& other) { return other.expired(); });
  known.all.push_back(membership);
  return membership;
}

void Membership::prepare_exit(bool hurried, bool leaving) {
  WithoutGil unlocked;
  auto& known = of_this_process<Memberships>();
  std::unique_lock lock(known.mutex);
  std::vector<std::weak_ptr<Membership>> all = known.all;
  lock.unlock();

  struct Closing {
    Courier& courier = of_this_process<Courier>();
    ~Closing() { courier.close(); }
  } closing;
  closing.courier.announce_closing();
  for (const auto& one : all) {
    if (std::shared_ptr<Membership> membership = one.lock()) {
      leaving ? membership->close(hurried) : membership->drain(hurried, false);
    }
  }
}

Membership::Membership(std::shared_ptr<sennit_group> group, bool in_order)
    : rank_(sennit_group_rank(group.get())),
      size_(sennit_group_size(group.get())),
      in_order_(in_order),
      group_(std::move(group)) {}

void Membership::require_this_process() const {
  TORCH_CHECK_WITH(DistBackendError, !inherited(),
                   "a forked child cannot use its parent's sennit process group; communicate in the parent");
}

std::shared_ptr<sennit_group> Membership::group() {
  require_this_process();
  std::lock_guard lock(mutex_);
  return group_;
}

void Membership::set_timeout(double seconds) {
  if (auto open = group()) check(sennit_group_set_timeout(open.get(), seconds), "sennit:set_timeout");
  timeout_ = seconds;
}

void Membership::hand_over() {
  if (auto open = group()) sennit_internal_hand_over(open.get());
}

void Membership::abort(const std::string& reason) {
  if (auto open = group()) check(sennit_group_abort(open.get(), reason.c_str()), "sennit:abort");
  note_reported();
}

void Membership::note_missed(int status, const char* call, const std::string& cause) {
  std::lock_guard lock(missed_mutex_);
  if (missed_) return;
  missed_ = Missed{status, call, cause};
  warn(c10::str("a stream has gone on without the result of ", call, ": ", cause));
}

void Membership::raise_unreported() {
  if (inherited()) return;
  std::lock_guard lock(missed_mutex_);
  if (!missed_ || reported_.exchange(true)) return;
  raise(missed_->status, missed_->call, missed_->cause + "; a stream has gone on without its result");
}

template <class Test>
Membership::Works Membership::open_works(const Test& test) {
  require_this_process();
  Works found;
  std::lock_guard lock(mutex_);
  for (const auto& work : open_) {
    if (test(*work)) found.push_back(work);
  }
  return found;
}

void Membership::make_way_for(const Use& use) {
  // A copy into the script's memory comes after its job's end, which a fence does hold back.
  bool copies_first = !use.by_engine && !use.writes;
  auto in_the_way = [&](const Work& work) {
    return work.job_.role == Role::kCollective && std::ranges::any_of(work.job_.uses, [&](const Use& earlier) {
             return earlier.clashes_with(use) && (copies_first || !earlier.by_engine);
           });
  };
  for (const auto& work : open_works(in_the_way)) {
    work->await(std::numeric_limits<double>::infinity());
    work->land();
  }
}

// Also notes the copies that must be made before `work` can be said to follow all.
bool Membership::needs_fence(Work& work) {
  const Job& job = work.job_;
  if (job.is_point_to_point()) return false;
  bool follows_all = job.follows_all || in_order_;
  if (!follows_all && job.role != Role::kCollective) return false;
  for (const auto& earlier : open_) {
    if (earlier->job_.role != Role::kCollective) continue;
    if (follows_all) {
      if (earlier->has_copies_) work.lands_after_.push_back(earlier);
      continue;
    }
    for (const Use& theirs : earlier->job_.uses) {
      if (std::ranges::any_of(job.uses, [&](const Use& mine) { return mine.clashes_with(theirs); })) return true;
    }
  }
  return follows_all;
}

// Returns how many of the requests the engine took.
size_t Membership::post(Work& work, bool fenced) {
  const Job& job = work.job_;
  // Only the host can make copies after the end, and time a wait for a send or receive.
  const bool marked = job.stream && !work.has_copies_ && work.lands_after_.empty() && !job.is_point_to_point();
  for (size_t posted = 0; posted < job.requests.size(); ++posted) {
    sennit_request* request = nullptr;
    sennit_status status = fenced ? sennit_internal_fence(group_.get()) : SENNIT_OK;
    if (status == SENNIT_OK && job.stream)
      status = sennit_internal_on_stream(group_.get(), job.stream->device_index(), job.stream->native_handle());
    if (status == SENNIT_OK) status = job.requests[posted](group_.get(), &request);
    if (uint64_t mark = 0;
        status == SENNIT_OK && marked && sennit_internal_mark(request, &mark) == SENNIT_OK && mark != 0) {
      work.marks_.push_back(mark);
    }
    if (status == SENNIT_OK) status = sennit_internal_detach(request, job.timeout, Work::on_notice, &work);
    if (status == SENNIT_OK) continue;
    work.note_end(job.requests.size() - posted, status, sennit_last_error(), -1);
    return posted;
  }
  return job.requests.size();
}

c10::intrusive_ptr<Work> Membership::start(Job job) {
  for (const auto& dropped : open_works([](const Work& work) { return work.has_ended(); })) dropped->land(false);

  auto profiled = at::hasCallbacks() ? std::optional(job.results) : std::nullopt;
  auto work = c10::make_intrusive<Work>(shared_from_this(), std::move(job), profiled);
  const Job& started = work->job_;
  std::unique_lock lock(mutex_);
  if (!group_) raise(SENNIT_ABORTED, started.title, "its process group has been destroyed");
  if (started.stream) warn_once_if_gpus_share_a_host(group_.get());
  bool fenced = needs_fence(*work);
  work->place_ = open_.insert(open_.end(), work);
  bool refused = post(*work, fenced) == 0;
  if (!refused && (started.role == Role::kCollective || started.role == Role::kBlock)) ++collectives_;
  work->sequence_ = collectives_;
  if (!started.waited_for_at_once && !started.is_point_to_point() && !work->has_ended()) {
    sennit_internal_hand_over(group_.get());
  }
  lock.unlock();
  if (refused) work->wait();  // throws the cause
  return work;
}

void Membership::forget(Work& work) {
  if (work.status_ != SENNIT_OK && work.status_ != SENNIT_INVALID_ARGUMENT) failure_ = work.status_;
  std::list<c10::intrusive_ptr<Work>> dropped_after_the_lock;
  std::lock_guard lock(mutex_);
  dropped_after_the_lock.splice(dropped_after_the_lock.end(), open_, work.place_);
}

void Membership::drain(bool hurried, bool with_receives) {
  WithoutGil unlocked;
  hurried |= !open_works([](const Work& work) {
                return work.given_up_ && !work.has_ended() && work.job_.role != Role::kReceive;
              }).empty();
  double limit = hurried ? kGraceSeconds : timeout_ > 0 ? timeout_.load() : std::numeric_limits<double>::infinity();
  double deadline = monotonic_seconds() + limit;
  // The callbacks of futures may start more.
  auto certain = [](const Work& work) { return work.job_.role != Role::kReceive; };
  for (Works works = open_works(certain); !works.empty(); works = open_works(certain)) {
    for (const auto& work : works) {
      if (!work->await(deadline - monotonic_seconds())) return;
      work->land();
      work->deliver();
    }
    if (monotonic_seconds() > deadline) return;
  }
  if (!with_receives) return;
  deadline = std::min(deadline, monotonic_seconds() + kGraceSeconds);
  for (const auto& work : open_works([](const Work&) { return true; })) work->await(deadline - monotonic_seconds());
}

void Membership::close(bool hurried) {
  if (inherited()) return;
  WithoutGil unlocked;
  try {
    drain(hurried, true);
  } catch (const std::exception&) {
    leave();
    throw;
  }
  leave();
}

void Membership::leave() {
  std::unique_lock lock(mutex_);
  if (group_) sennit_internal_leave(group_.get());
  std::shared_ptr<sennit_group> left = std::move(group_);
  lock.unlock();
  for (const auto& work : open_works([](const Work&) { return true; })) work->land();
}

}  // namespace sennit::pytorch
