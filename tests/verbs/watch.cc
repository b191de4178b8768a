// Every test of this program starts with the fake as new, and fails if it misuses the library or leaks an object.
#include <gtest/gtest.h>

#include "tests/fake_verbs/control.h"

namespace {

class Watch final : public testing::EmptyTestEventListener {
  void OnTestStart(const testing::TestInfo& /*test*/) override {
    fake_verbs::reset();
    fake_verbs::on_misuse([](const std::string& what) { ADD_FAILURE() << "misuse of libibverbs: " << what; });
  }
  void OnTestEnd(const testing::TestInfo& /*test*/) override { EXPECT_EQ(fake_verbs::leaks(), ""); }
};

[[maybe_unused]] const bool kWatching = (testing::UnitTest::GetInstance()->listeners().Append(new Watch), true);

}  // namespace
