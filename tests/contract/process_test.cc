// The plugin is a guest in a process that has timers, forks, idles, and exits when it likes.

#include <fcntl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>
#include <list>
#include <set>

#include "tests/contract/rig/connection.h"
#include "tests/contract/rig/logger.h"
#include "tests/contract/rig/member.h"
#include "tests/contract/rig/suites.h"

namespace contract {
namespace {

// A communicator of two ranks that has used both tables.
struct InUse {
  InUse(int version, Rank& rank, uint64_t id = 1)
      : communicator(version, id), connection(communicator, rank), member(communicator, rank) {
    work();
  }

  void work() const {
    connection.pass_message(kMiB);
    member.expect_all_reduce(100003);
  }

  Communicator communicator;
  Connection connection;
  Member member;
};

std::set<int> numbers_in(const char* folder) {
  std::set<int> numbers;
  for (const auto& entry : std::filesystem::directory_iterator(folder)) numbers.insert(std::stoi(entry.path().stem()));
  return numbers;
}

std::vector<void (*)(int)> signal_handlers() {
  std::vector<void (*)(int)> handlers;
  for (int number = 1; number < SIGSYS; ++number) {
    struct sigaction action {};
    sigaction(number, nullptr, &action);
    handlers.push_back(action.sa_handler);
  }
  return handlers;
}

std::atomic<int> interruptions{0};

// A timer's signal would go to the main thread, which makes no call here. So each thread gets its own.
std::jthread interrupt_all_threads() {
  struct sigaction without_restart {};
  without_restart.sa_handler = [](int) { ++interruptions; };
  sigaction(SIGALRM, &without_restart, nullptr);
  return std::jthread([](const std::stop_token& stop) {
    while (!stop.stop_requested()) {
      for (int thread : numbers_in("/proc/self/task")) {
        if (thread != gettid()) tgkill(getpid(), thread, SIGALRM);
      }
      std::this_thread::sleep_for(scaled(1ms, 20ms));
    }
  });
}

TEST_P(NetProcesses, SignalsInterruptNothingAndKeepTheirHandlers) {
  run(ranks(2), [](Rank& rank) {
    std::jthread timer = interrupt_all_threads();
    auto handlers = signal_handlers();
    eventually("a signal", [] { return interruptions > 0; });
    for (int round = 0; round < (heavy() ? 50 : 4); ++round) {
      InUse used(version(), rank);
      EXPECT_EQ(signal_handlers(), handlers);
      rank.barrier();
    }
  });
}

TEST_P(NetProcesses, NoDescriptorSurvivesAnExec) {
  run(ranks(2), [](Rank& rank) {
    std::set<int> before = numbers_in("/proc/self/fd");
    InUse used(version(), rank);
    std::set<int> opened = numbers_in("/proc/self/fd");
    std::erase_if(opened, [&](int number) { return before.contains(number); });
    EXPECT_FALSE(opened.empty());
    for (int number : opened) EXPECT_NE(fcntl(number, F_GETFD), 0) << "descriptor " << number;
    rank.barrier();
  });
}

// The child must abandon its copy of the parent's state, which LeakSanitizer would report.
TEST_P(NetProcesses, AChildThatExitsDisturbsNoOpenRequest) {
  run(ranks(2).with("LSAN_OPTIONS=detect_leaks=0"), [](Rank& rank) {
    InUse used(version(), rank);
    RegisteredBuffer buffer(used.connection, 2 * kMiB);
    Request request = used.connection.post_message(buffer.all(), buffer, 1);
    pid_t child = fork();
    if (child == 0) std::exit(0);
    int status = -1;
    EXPECT_EQ(waitpid(child, &status, 0), child);
    EXPECT_EQ(status, 0);
    used.connection.finish_message(request, buffer.all(), 1);
    used.work();
    rank.barrier();
  });
}

TEST_P(NetProcesses, ALivingChildDoesNotHideItsParentsDeath) {
  run(ranks(2), [](Rank& rank) {
    InUse used(version(), rank);
    std::vector<uint64_t> processes = rank.gather_numbers(getpid());
    if (rank.index() == 0) {
      if (fork() != 0) rank.die();
      while (kill(static_cast<pid_t>(processes[1]), 0) == 0) std::this_thread::sleep_for(20ms);
      _exit(0);
    }
    EXPECT_EQ(result_of([&] { used.connection.pass_message(kMiB); }), kRemoteError);
    EXPECT_TRUE(warned("process " + std::to_string(processes[0])));
    EXPECT_EQ(result_of([&] { used.member.expect_all_reduce(1000); }), kRemoteError);
  });
}

TEST_P(NetProcesses, AProcessMayExitWithEverythingOpen) {
  for (int tidy_ranks : {0, 1}) {
    run(ranks(2), [&](Rank& rank) {
      static auto* const kUsed = new InUse(version(), rank);
      if (rank.index() < tidy_ranks) delete kUsed;
    });
  }
}

TEST_P(NetProcesses, IdleCommunicatorsSleep) {
  if (over_verbs()) GTEST_SKIP() << "under emulation even heartbeats take much of a core";
  run(ranks(2), [](Rank& rank) {
    std::list<InUse> used;
    for (uint64_t id = 1; id <= 8; ++id) used.emplace_back(version(), rank, id);
    std::clock_t before = std::clock();
    std::this_thread::sleep_for(1s);
    EXPECT_LT(std::clock() - before, CLOCKS_PER_SEC / 20) << "a thread spins";
    rank.barrier();
  });
}

TEST_P(NetProcesses, SettingsThatDifferFailCollNetOnAllAndLeaveTheNet) {
  run(ranks(2), [](Rank& rank) {
    if (rank.index() == 1) setenv("SENNIT_ALGORITHM", "ring", 1);
    Communicator communicator(version());
    EXPECT_EQ(result_of([&] { Member(communicator, rank).close(); }), kInvalidUsage);
    EXPECT_TRUE(warned("SENNIT_ALGORITHM is auto on rank 0 but ring on rank 1"));
    Connection(communicator, rank).pass_message(kMiB);
    rank.barrier();
  });
}

}  // namespace
}  // namespace contract
