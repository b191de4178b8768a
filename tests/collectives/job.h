#pragma once

#include <gtest/gtest.h>

#include <chrono>
#include <functional>
#include <initializer_list>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "sennit.h"
#include "tests/support/environment.h"
#include "tests/support/eventually.h"
#include "tests/support/variables.h"

// Jobs whose ranks are threads of the test.
namespace sennit::test {

class Job;

struct Rank {
  int rank = 0;
  int size = 0;
  sennit_group* group = nullptr;    // null if the start failed
  sennit_status start = SENNIT_OK;  // of sennit_init_with_exchange
  Job* job = nullptr;

  // A barrier of the threads, without sennit.
  void meet() const;

  // Otherwise the group is destroyed when the rank's function returns.
  void destroy_group();
};

struct JobSpec {
  int size = 2;
  Variables settings{};
  std::map<int, Variables> settings_of_rank{};
  bool may_fail_to_start = false;
};

// Runs `body` on every rank. If one gives up or patience runs out, the groups are aborted and the test fails.
void run_job(const JobSpec& spec, const std::function<void(Rank&)>& body);

// Fails the test, aborts the job's groups and ends the calling rank.
[[noreturn]] void give_up(const std::string& why, const char* file = __builtin_FILE(), int line = __builtin_LINE());

// Gives up unless the call succeeded.
void must(sennit_status status, const char* file = __builtin_FILE(), int line = __builtin_LINE());

using Words = std::initializer_list<std::string_view>;

testing::AssertionResult mentions(std::string_view message, Words words);

// Whether a call ended with `expected`, and this thread's last error has all the words.
testing::AssertionResult fails_with(sennit_status status, sennit_status expected, Words words = {});

// With TEST_VERBS=1 the suites run over verbs alone, as tests/soft_roce has them do, and NCCL_IB_* reaches the ranks.
bool over_verbs();
std::vector<const char*> tested_transports();

// A suite that runs once for each value of SENNIT_TRANSPORT.
class OverTransport : public testing::TestWithParam<const char*> {
 protected:
  static JobSpec ranks(int size, Variables settings = {});
};

#define INSTANTIATE_OVER_TRANSPORTS(suite) \
  INSTANTIATE_TEST_SUITE_P(, suite, testing::ValuesIn(tested_transports()), [](const auto& each) { return each.param; })

}  // namespace sennit::test
