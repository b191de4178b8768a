#include "tests/collectives/job.h"

#include <condition_variable>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <mutex>
#include <thread>
#include <vector>

#include "base/text.h"
#include "tests/support/effort.h"

namespace sennit::test {
namespace {

struct GaveUp {};

thread_local Job* current_job = nullptr;

std::string describe(const JobSpec& spec) {
  std::string description = text("{} ranks", spec.size);
  for (const auto& [name, value] : spec.settings) description += text(" {}={}", name, value);
  return description;
}

}  // namespace

class Job {
 public:
  explicit Job(const JobSpec& spec) : spec_(spec), groups_(spec.size) {}

  // Threads share the environment, so each starts only when the one before has read it and waits in the exchange.
  void run(const std::function<void(Rank&)>& body) {
    ScopedEnvironment shared(spec_.settings);
    std::vector<std::jthread> threads;
    std::unique_lock lock(mutex_);
    for (int rank = 0; rank < spec_.size; ++rank) {
      auto own = spec_.settings_of_rank.find(rank);
      ScopedEnvironment for_rank(own != spec_.settings_of_rank.end() ? own->second : Variables{});
      threads.emplace_back([this, rank, &body] { run_rank(rank, body); });
      changed_.wait_for(lock, patience(), [&] { return exchanging_ + finished_ > rank; });
    }
    all_started_ = true;
    changed_.notify_all();
    await_end(lock);
  }

  void meet() {
    std::unique_lock lock(mutex_);
    int goal = (meetings_++ / spec_.size + 1) * spec_.size;
    changed_.notify_all();
    changed_.wait(lock, [&] { return meetings_ >= goal || broken_; });
    if (meetings_ < goal) throw GaveUp();
  }

  void destroy_group(Rank& rank) {
    update([&] { groups_[rank.rank] = nullptr; });
    sennit_group_destroy(std::exchange(rank.group, nullptr));
  }

  void abort() {
    update([&] { break_up("a rank of the test gave up"); });
  }

 private:
  void update(const std::function<void()>& change) {
    std::scoped_lock lock(mutex_);
    change();
    changed_.notify_all();
  }

  static int exchange(void* context, const void* mine, size_t bytes, void* all) {
    auto& rank = *static_cast<Rank*>(context);
    Job& job = *rank.job;
    std::unique_lock lock(job.mutex_);
    job.exchanged_.resize(bytes * rank.size);
    std::memcpy(&job.exchanged_[bytes * rank.rank], mine, bytes);
    ++job.exchanging_;
    job.changed_.notify_all();
    job.changed_.wait(lock, [&] { return job.all_started_; });
    std::memcpy(all, job.exchanged_.data(), job.exchanged_.size());
    return job.exchanging_ == rank.size ? 0 : 1;
  }

  void run_rank(int number, const std::function<void(Rank&)>& body) {
    SCOPED_TRACE(text("rank {} of {}", number, describe(spec_)));
    Rank rank{.rank = number, .size = spec_.size, .job = this};
    current_job = this;
    try {
      rank.start = sennit_init_with_exchange(number, spec_.size, exchange, &rank, &rank.group);
      update([&] { groups_[number] = rank.group; });
      if (!spec_.may_fail_to_start) {
        must(rank.start);
        meet();  // or a failure that the body provokes could reach a rank that is still starting
      }
      body(rank);
    } catch (const GaveUp&) {
      // give_up has reported it.
    }
    destroy_group(rank);
    update([&] { ++finished_; });
  }

  void break_up(const char* reason) {
    broken_ = true;
    changed_.notify_all();
    for (sennit_group* group : groups_) {
      if (group != nullptr) sennit_group_abort(group, reason);
    }
  }

  void await_end(std::unique_lock<std::mutex>& lock) {
    auto ended = [&] { return finished_ == spec_.size; };
    if (changed_.wait_for(lock, patience(), ended)) return;
    ADD_FAILURE() << "the job of " << describe(spec_) << " hangs";
    break_up("the test's deadline passed");
    if (changed_.wait_for(lock, std::chrono::seconds(10), ended)) return;
    std::fputs("the job still hangs after its groups were aborted\n", stderr);
    std::abort();
  }

  const JobSpec& spec_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<sennit_group*> groups_;
  std::vector<std::byte> exchanged_;
  int exchanging_ = 0;
  int meetings_ = 0;
  int finished_ = 0;
  bool all_started_ = false;
  bool broken_ = false;
};

bool over_verbs() { return std::getenv("TEST_VERBS") != nullptr; }

std::vector<const char*> tested_transports() {
  if (over_verbs()) return {"verbs"};
  return {"tcp", "shm"};
}

void Rank::meet() const { job->meet(); }

void Rank::destroy_group() { job->destroy_group(*this); }

void run_job(const JobSpec& spec, const std::function<void(Rank&)>& body) {
  if (!testing::Test::HasFailure()) Job(spec).run(body);  // a test's first failed job says enough
}

void give_up(const std::string& why, const char* file, int line) {
  ADD_FAILURE_AT(file, line) << why;
  if (current_job != nullptr) current_job->abort();  // before unwinding frees buffers that are in use
  throw GaveUp();
}

void must(sennit_status status, const char* file, int line) {
  if (status != SENNIT_OK) give_up(text("status {}: {}", static_cast<int>(status), sennit_last_error()), file, line);
}

testing::AssertionResult mentions(std::string_view message, Words words) {
  for (std::string_view word : words) {
    if (message.find(word) == std::string_view::npos) {
      return testing::AssertionFailure() << "'" << word << "' is missing from: " << message;
    }
  }
  return testing::AssertionSuccess();
}

testing::AssertionResult fails_with(sennit_status status, sennit_status expected, Words words) {
  if (status == expected) return mentions(sennit_last_error(), words);
  return testing::AssertionFailure() << "status " << status << " in place of " << expected << ": "
                                     << (status != SENNIT_OK ? sennit_last_error() : "success");
}

JobSpec OverTransport::ranks(int size, Variables settings) {
  settings["SENNIT_TRANSPORT"] = GetParam();
  return {.size = size, .settings = std::move(settings)};
}

}  // namespace sennit::test
