#include "base/descriptor.h"

#include <fcntl.h>
#include <gtest/gtest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <thread>

namespace sennit {
namespace {

Descriptor open_null() {
  return Descriptor::from([] { return open("/dev/null", O_RDONLY | O_CLOEXEC); });
}

bool is_open(int number) { return fcntl(number, F_GETFD) != -1; }

bool holds_in_a_child(const std::function<bool()>& check) {
  pid_t child = fork();
  if (child == 0) {
    alarm(30);
    _exit(check() ? 0 : 1);
  }
  int status = -1;
  return waitpid(child, &status, 0) == child && status == 0;
}

TEST(Descriptor, ClosesWhatItLastOwned) {
  Descriptor first = open_null();
  int kept = first.get();
  {
    Descriptor second = open_null();
    int replaced = second.get();
    second = std::move(first);
    EXPECT_FALSE(is_open(replaced));
    EXPECT_TRUE(is_open(kept));
  }
  EXPECT_FALSE(is_open(kept));
}

TEST(Descriptor, KeepsErrno) {
  Descriptor held = open_null();
  held = Descriptor::from([] { return open("/dev/null/below", O_RDONLY | O_CLOEXEC); });
  EXPECT_EQ(errno, ENOTDIR);
  EXPECT_FALSE(held);
}

TEST(Descriptor, IsClosedInAChildAndStaysOpenInTheParent) {
  Descriptor held = open_null();
  unsigned forks = fork_count();
  EXPECT_TRUE(holds_in_a_child([&] { return !is_open(held.get()) && fork_count() == forks + 1; }));
  EXPECT_TRUE(is_open(held.get()));
  EXPECT_EQ(fork_count(), forks);
}

TEST(Descriptor, AnInheritedOneSparesTheChildsOwnWithThatNumber) {
  Descriptor inherited = open_null();
  EXPECT_TRUE(holds_in_a_child([&] {
    Descriptor own = open_null();
    bool reused = own.get() == inherited.get();
    inherited.reset();
    return reused && is_open(own.get());
  }));
}

TEST(Descriptor, AForkAmidOpeningLeaksNothing) {
  int number = open_null().get();
  std::atomic<bool> stop = false;
  std::thread opener([&] {
    while (!stop) open_null();
  });
  for (int count = 0; count < 20; ++count) EXPECT_TRUE(holds_in_a_child([&] { return !is_open(number); }));
  stop = true;
  opener.join();
}

}  // namespace
}  // namespace sennit
