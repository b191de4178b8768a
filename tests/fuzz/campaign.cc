#include "tests/fuzz/campaign.h"

#include <gtest/gtest.h>
#include <net/if.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstring>
#include <iostream>
#include <map>
#include <set>

#include "base/clock.h"
#include "base/descriptor.h"
#include "base/error.h"
#include "base/log.h"
#include "tests/support/effort.h"

// The sanitizers then end by a signal, whose handler prints the seed.
#pragma GCC visibility push(default)
extern "C" {
const char* __asan_default_options() { return "abort_on_error=1"; }
const char* __ubsan_default_options() { return "abort_on_error=1"; }
}
#pragma GCC visibility pop

namespace sennit::fuzz {
namespace {

constexpr unsigned kSecondsForOneCase = 120;

std::array<char, 256> how_to_repeat;
std::set<std::string> reached;

void print_seed_and_die(int number) {
  [[maybe_unused]] ssize_t written = write(STDERR_FILENO, how_to_repeat.data(), strlen(how_to_repeat.data()));
  signal(number, SIG_DFL);
  raise(number);
}

void handle_fatal_signals() {
  for (int number : {SIGABRT, SIGALRM, SIGBUS, SIGFPE, SIGILL, SIGSEGV}) {
    struct sigaction earlier {};
    sigaction(number, nullptr, &earlier);
    if (earlier.sa_handler == SIG_DFL) signal(number, print_seed_and_die);
  }
}

uint64_t number_in(const char* variable, uint64_t fallback) {
  const char* value = std::getenv(variable);
  if (value == nullptr) return fallback;
  std::optional<int64_t> number = parse_integer(value);
  if (!number || *number < 0)
    fail(Fault::kInvalidArgument, "{}='{}' is not valid; use a whole number", variable, value);
  return *number;
}

void run_case(uint64_t seed, const std::function<void(Dice&)>& body) {
  const testing::TestInfo& test = *testing::UnitTest::GetInstance()->current_test_info();
  how_to_repeat = {};
  text("\nto repeat this case: FUZZ_SEED={} fuzz_test --gtest_filter={}.{}\n", seed, test.test_suite_name(),
       test.name())
      .copy(how_to_repeat.data(), how_to_repeat.size() - 1);
  reached.clear();
  Dice dice(seed);
  alarm(kSecondsForOneCase);
  EXPECT_NO_THROW(body(dice));
  alarm(0);
  if (testing::Test::HasFailure()) ADD_FAILURE() << how_to_repeat.data();
  how_to_repeat = {};
}

std::string isolate() {
  if (unshare(CLONE_NEWNET) != 0 && unshare(CLONE_NEWUSER | CLONE_NEWNET) != 0) {
    return "cannot make a network namespace: " + describe_errno(errno);
  }
  Descriptor control = Descriptor::from([] { return socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0); });
  ifreq loopback{.ifr_ifrn = {"lo"}, .ifr_ifru = {.ifru_flags = IFF_UP}};
  if (ioctl(control.get(), SIOCSIFFLAGS, &loopback) != 0) fail_system("bring loopback up");
  return "";
}

// A namespace is a thread's, and passes to those that it starts. So this runs before there are any.
[[maybe_unused]] const bool kIsolated = why_not_isolated().empty();

}  // namespace

void run_campaign(size_t cases, std::initializer_list<std::string_view> outcomes,
                  const std::function<void(Dice&)>& body) {
  handle_fatal_signals();
  set_log_level(LogLevel::kOff);
  uint64_t first_seed = number_in("FUZZ_SEED", 1);
  Time end = Clock::now() + std::chrono::seconds(number_in("FUZZ_SECONDS", 0));
  std::map<std::string, size_t> counts;
  size_t done = 0;
  for (; done < cases * (test::full_run() ? 10 : 1) || Clock::now() < end; ++done) {
    run_case(first_seed + done, body);
    if (testing::Test::HasFailure()) return;
    for (const std::string& outcome : reached) ++counts[outcome];
  }
  std::cout << done << " cases from seed " << first_seed;
  for (const auto& [outcome, count] : counts) std::cout << "; " << outcome << ": " << count;
  std::cout << '\n';
  for (std::string_view outcome : outcomes) {
    EXPECT_GE(counts[std::string(outcome)] * 100, done) << "too few cases got as far as: " << outcome;
  }
}

void reach(std::string_view outcome) { reached.emplace(outcome); }

const std::string& why_not_isolated() {
  static const std::string kReason = isolate();
  return kReason;
}

bool is_printable(std::string_view message) { return !message.empty() && printable(message) == message; }

}  // namespace sennit::fuzz
