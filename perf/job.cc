#include "perf/job.h"

#include <unistd.h>

#include <algorithm>
#include <map>
#include <thread>

#include "perf/team.h"

namespace sennit::perf {
namespace {

constexpr auto kCheckInterval = std::chrono::milliseconds(500);
constexpr auto kWaitForNews = std::chrono::milliseconds(200);

OwnedGroup split(sennit_group* parent, int color) {
  sennit_group* group = nullptr;
  check(sennit_group_split(parent, color, sennit_group_rank(parent), &group));
  return OwnedGroup(group);
}

}  // namespace

std::string host_name() {
  std::array<char, 256> name{};
  if (gethostname(name.data(), name.size() - 1) != 0) return "unknown";
  return name.data();
}

void Job::agree(const std::function<void()>& step) const {
  struct Verdict {
    Exit status = Exit::kSuccess;
    FixedText<1024> cause;
  } mine;
  try {
    step();
  } catch (...) {
    Failure failure = current_failure();
    mine = {failure.status(), FixedText<1024>(failure.what())};
  }
  std::vector<Verdict> all = Team(world(), 1).gather(0, mine);
  auto first = std::ranges::find_if(all, [](const Verdict& verdict) { return verdict.status != Exit::kSuccess; });
  if (first == all.end()) return;
  std::string cause = first->cause.get();
  std::vector<int> alike;
  for (int other = 0; other < processes(); ++other) {
    if (all[other].cause.get() == cause) alike.push_back(other);
  }
  throw AgreedFailure(first->status, alike.size() == all.size() ? cause : text("on {}, {}", name_ranks(alike), cause));
}

void Job::compare(const std::vector<std::string>& terms) const {
  std::vector<FixedText<96>> first(terms.begin(), terms.end());
  check(sennit_broadcast(world(), first.data(), first.data(), first.size() * sizeof(first[0]), SENNIT_UINT8, 0, 0,
                         nullptr));
  agree([&] {
    for (size_t index = 0; index < terms.size(); ++index) {
      if (first[index].get() == terms[index]) continue;
      stop(Exit::kUsage, "there is {}, but rank 0 has {}; give every rank the same", terms[index], first[index].get());
    }
  });
}

void Job::arrange(const Options& options) {
  ranks_per_process_ = options.ranks_per_process();
  std::map<int, int> sizes;
  for (int other = 0; other < processes(); ++other) sizes[options.split.group_of(other)] += ranks_per_process_;
  for (auto [group, size] : sizes) ranks_in_groups_.push_back(size);
  if (sizes.size() > 1) peers_ = split(world(), options.split.group_of(process()));

  watched_ = split(world(), 0);
  check(sennit_group_set_timeout(watched_.get(), 0));

  auto hosts = Team(world(), 1).gather(0, FixedText<256>(host_name()));
  for (int other = 0; other < processes(); ++other) {
    if (other == process()) place_on_host_ = processes_on_host_;
    if (hosts[other].get() == hosts[process()].get()) ++processes_on_host_;
  }
}

void Job::limit_waits(int seconds) const {
  if (seconds == 0) return;
  check(sennit_group_set_timeout(world(), seconds));
  check(sennit_group_set_timeout(peers(), seconds));
}

// A receive that nobody answers ends only when its sender is lost or the group is aborted.
void Job::check_others() {
  if (processes() == 1) return;
  std::lock_guard lock(watch_mutex_);
  if (watch_ == nullptr) {
    check(sennit_receive(watched_.get(), &never_sent_, 1, SENNIT_UINT8, (process() + 1) % processes(), 0, 0, &watch_));
  }
  int done = 0;
  sennit_status status = sennit_test(watch_, &done);
  if (status != SENNIT_OK) watch_ = nullptr;
  check(status);
}

void Job::in_parallel(int count, const std::function<void(int)>& work) {
  auto guarded = [this](const auto& action) {
    try {
      action();
    } catch (...) {
      end(current_failure());
    }
  };
  std::vector<std::jthread> threads;
  guarded([&] {
    for (int index = 1; index < count; ++index) threads.emplace_back([&, index] { guarded([&] { work(index); }); });
    work(0);
  });
}

// A net plugin knows only its own peer, which may have ended because it lost another.
Failure Job::with_first_cause(const Failure& failure) {
  if (!watched_ || std::string_view(failure.what()).find("lost process ") == std::string_view::npos) return failure;
  try {
    for (Time limit = Clock::now() + kWaitForNews; Clock::now() < limit; std::this_thread::yield()) check_others();
  } catch (const Failure& first) {
    return {failure.status(), text("{}; the job's first failure: {}", failure.what(), first.what())};
  }
  return failure;
}

void Job::end(const Failure& seen) {
  end_mutex_.lock();
  Failure failure = with_first_cause(seen);
  complain(text("rank {}: {}", process(), failure.what()));
  if (before_end_) before_end_(failure);
  for (sennit_group* group : {peers_.get(), watched_.get(), world()}) {
    if (group != nullptr) (void)sennit_group_abort(group, failure.what());
  }
  _exit(static_cast<int>(failure.status()));
}

void Patience::idle() {
  std::this_thread::yield();
  Time now = Clock::now();
  if (start_ == Time()) {
    start_ = now;
    next_check_ = now + kCheckInterval;
  }
  if (now < next_check_) return;
  next_check_ = now + kCheckInterval;
  if (timeout_ > 0 && now - start_ >= std::chrono::seconds(timeout_)) {
    stop(Exit::kTimeout, "Test timeout ({}s): an operation did not end within -T", timeout_);
  }
  job_.check_others();
}

}  // namespace sennit::perf
