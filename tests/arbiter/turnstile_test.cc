// What the arbiter learns from an endpoint's reviews, which are called here as an endpoint calls them.
#include "net/sharing/turnstile.h"

#include <gmock/gmock.h>

#include <cstdlib>
#include <thread>

#include "base/text.h"
#include "net/secrecy.h"
#include "net/status/status.h"
#include "tests/support/environment.h"
#include "tests/support/eventually.h"

namespace sennit::net::sharing {
namespace {

using namespace std::chrono_literals;
using sennit::test::eventually;
using testing::HasSubstr;

constexpr uint64_t kDeclaredSteps = 1'000'000;
constexpr uint64_t kLarge = 1 << 20;

class JobAlone : public testing::Test {
  sennit::test::ScopedEnvironment identity_{
      {{"SENNIT_JOB", text("{:x}", random_word())}, {"SENNIT_JOB_STEPS", text("{}", kDeclaredSteps)}}};

 protected:
  void SetUp() override {
    turnstile = std::make_unique<Turnstile>(host);
    ASSERT_TRUE(turnstile->serves(host.machine_id + 1));
  }

  // Whether its end was reviewed.
  bool call(uint64_t bytes, int batches_of_work = 1) {
    turnstile->on_posted(bytes);
    for (int i = 0; i < batches_of_work; ++i) {
      if (turnstile->wants_review()) turnstile->review(true);
    }
    if (!turnstile->wants_review()) return false;
    turnstile->review(false);
    return true;
  }

  bool comes_to_hurry() {
    for (Time end = Clock::now() + 60s; Clock::now() < end;) {
      if (!call(8)) return true;
    }
    return false;
  }

  std::string reason() const {
    Status status;
    turnstile->report(status);
    auto own = std::ranges::find(status.order, 1, &Status::Contender::own);
    return own != status.order.end() ? own->reason : "";
  }

  std::string reason_once_it_has(const std::string& words) const {
    eventually([&] { return reason().find(words) != std::string::npos; }, 10s);
    return reason();
  }

  Host host;
  std::unique_ptr<Turnstile> turnstile;
};

TEST_F(JobAlone, HasEveryStepCountedThoughAFastLinkKeepsItsEndpointBusy) {
  constexpr uint64_t kPauses = 200;
  call(kLarge);
  for (uint64_t i = 0; i < kPauses; ++i) {
    std::this_thread::sleep_for(2ms);
    call(kLarge, 5000);
  }
  std::string left = text("{} steps left", kDeclaredSteps - kPauses);
  EXPECT_THAT(reason_once_it_has(left), HasSubstr(left));
}

TEST_F(JobAlone, HasEveryStepCountedThoughEachCallIsManyTinyTransfers) {
  constexpr uint64_t kPauses = 200;
  for (uint64_t step = 0; step <= kPauses; ++step) {
    for (int peer = 0; peer < 500; ++peer) turnstile->on_posted(2048);
    turnstile->review(true);
    call(0);
    std::this_thread::sleep_for(2ms);
  }
  std::string left = text("{} steps left", kDeclaredSteps - kPauses);
  EXPECT_THAT(reason_once_it_has(left), HasSubstr(left));
}

TEST_F(JobAlone, TimesTinyCallsInLotsUntilALargeOne) {
  ASSERT_TRUE(comes_to_hurry());
  EXPECT_TRUE(call(kLarge));
  EXPECT_TRUE(call(8));
}

TEST_F(JobAlone, TakesTheTimeBetweenLotsForNoPause) {
  ASSERT_TRUE(comes_to_hurry());
  constexpr uint64_t kLots = 1000;
  for (uint64_t lot = 0; lot < kLots; ++lot) {
    for (int i = 0; i < 4096; ++i) call(1);
    std::this_thread::sleep_for(500us);
  }
  // Before the hurry, a pause that the machine made was a step.
  EXPECT_LT(kDeclaredSteps - std::stoull(reason_once_it_has("steps left")), kLots / 10);
}

}  // namespace
}  // namespace sennit::net::sharing
