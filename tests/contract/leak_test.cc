// What is left in a process when communicators have come and gone.

#include <dirent.h>
#include <malloc.h>

#include <fstream>

#include "tests/contract/rig/connection.h"
#include "tests/contract/rig/member.h"
#include "tests/contract/rig/suites.h"

// Defined by the sanitizers, whose heaps mallinfo2 cannot see.
extern "C" [[gnu::weak, gnu::visibility("default")]] size_t __sanitizer_get_current_allocated_bytes();

namespace contract {
namespace {

// Blocks in a thread's cache would count as in use.
constexpr const char* kExactHeap = "GLIBC_TUNABLES=glibc.malloc.tcache_count=0";
// Tables and queues may settle at a larger size than they had after the warm-up.
constexpr size_t kHeapSlack = 8 * kKiB;

size_t entries_in(const char* path) {
  DIR* directory = opendir(path);
  if (directory == nullptr) abandon(std::string("cannot list ") + path);
  size_t count = 0;
  while (readdir(directory) != nullptr) ++count;
  closedir(directory);
  return count;
}

size_t shared_mappings() {
  std::ifstream maps("/proc/self/maps");
  size_t count = 0;
  for (std::string line; std::getline(maps, line);) count += line.find(" rw-s ") != std::string::npos ? 1 : 0;
  return count;
}

size_t heap_bytes() {
  if (__sanitizer_get_current_allocated_bytes != nullptr) return __sanitizer_get_current_allocated_bytes();
  struct mallinfo2 heap = mallinfo2();
  return heap.uordblks + heap.hblkhd;
}

struct Usage {
  size_t threads = entries_in("/proc/self/task");
  size_t descriptors = entries_in("/proc/self/fd");
  size_t mappings = shared_mappings();
  size_t heap = heap_bytes();

  bool within(const Usage& limit) const {
    return threads <= limit.threads && descriptors <= limit.descriptors && mappings <= limit.mappings &&
           heap <= limit.heap + kHeapSlack;
  }

  std::string text() const {
    return std::to_string(threads) + " threads, " + std::to_string(descriptors) + " descriptors, " +
           std::to_string(mappings) + " shared mappings and " + std::to_string(heap) + " bytes";
  }
};

// Ranks may share a process, and measuring takes a descriptor and memory too.
void in_turn(Rank& rank, const std::function<void()>& action) {
  for (int turn = 0; turn < rank.size(); ++turn) {
    rank.barrier();
    if (turn == rank.index()) action();
  }
  rank.barrier();
}

Usage measure(Rank& rank) {
  Usage usage{0, 0, 0, 0};
  in_turn(rank, [&] { usage = Usage(); });
  return usage;
}

// A joined thread stays listed for a moment, and a peer's farewell may be under way.
void expect_within(Rank& rank, const Usage& limit) {
  in_turn(rank, [&] {
    Clock::time_point deadline = Clock::now() + kPatience / 4;
    Usage usage;
    eventually("resources to be freed", [&] {
      usage = Usage();
      return usage.within(limit) || Clock::now() > deadline;
    });
    EXPECT_TRUE(usage.within(limit)) << "from " << limit.text() << " to " << usage.text();
  });
}

// Repeats a cycle after a warm-up. If it ends with the last finalize, no thread, descriptor or mapping may outlive it.
void expect_no_leak(Rank& rank, bool finalizes, int cycles, const std::function<void()>& cycle) {
  Usage limit = measure(rank);
  for (int round = 0; round < 3; ++round) cycle();
  Usage warm = measure(rank);
  limit.heap = warm.heap;
  for (int round = 0; round < cycles; ++round) cycle();
  expect_within(rank, finalizes ? limit : warm);
}

TEST_P(Net, Case07_LoadingAndUnloadingLeaksNothing) {
  run(ranks(2).with(kExactHeap), [](Rank& rank) {
    expect_no_leak(rank, version() >= kFirstNetWithContexts, heavy() ? 100 : scaled(10, 4), [&] {
      Communicator communicator(version());
      Connection(communicator, rank).pass_message(100 * kKiB);
      Member(communicator, rank).expect_all_reduce(1000);
    });
  });
}

// After an abort NCCL closes neither listeners nor connections that have only one end.
void abandon_connections(Communicator& communicator, Rank& rank) {
  communicator.listen(communicator.net());
  communicator.listen(communicator.coll());
  Listener never_polled = communicator.listen(communicator.net());
  Listener polled_once = communicator.listen(communicator.net());
  Attempt(communicator, polled_once).poll();
  for (const Listener& listener : {never_polled, polled_once}) {
    Attempt(communicator, rank.gather(listener.handle).at(1 - rank.index())).poll();
  }
  rank.barrier();
}

TEST_P(Finalize, Case25_TheLastFinalizeReclaimsWhatWasAbandoned) {
  run(ranks(2).with(kExactHeap), [](Rank& rank) {
    expect_no_leak(rank, true, heavy() ? 100 : scaled(10, 4), [&] {
      Communicator communicator(version());
      abandon_connections(communicator, rank);
    });
  });
}

TEST_P(Finalize, Case25_FinalizeReclaimsItsOwnWhileOthersGoOn) {
  run(ranks(2).with(kExactHeap), [](Rank& rank) {
    Communicator lasting(version(), 1);
    Connection connection(lasting, rank);
    expect_no_leak(rank, false, heavy() ? 100 : scaled(10, 4), [&] {
      Communicator aborted(version(), 2);
      abandon_connections(aborted, rank);
      connection.pass_message(100);
    });
  });
}

}  // namespace
}  // namespace contract
