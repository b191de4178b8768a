// Text, and its two uses: errors and the log.
#include "base/text.h"

#include <gtest/gtest.h>

#include "base/error.h"
#include "base/hash.h"
#include "base/log.h"
#include "base/split.h"
#include "tests/support/fails_with.h"

namespace sennit {
namespace {

using Lines = std::vector<std::string>;

TEST(Text, PrintableEscapesControlCharactersOnly) {
  EXPECT_EQ(printable(std::string("a\n\x1b[0m\x7f\0 %s{}é", 15)), "a\\x0a\\x1b[0m\\x7f\\x00 %s{}é");
  EXPECT_EQ(printable("\u009b0m \u00a0\u201b"), "\\xc2\\x9b0m \u00a0\u201b");
}

TEST(Text, RanksAreNamedInRuns) {
  EXPECT_EQ(name_ranks(std::vector{3}), "rank 3");
  EXPECT_EQ(name_ranks(std::vector{3, 4}), "ranks 3, 4");
  EXPECT_EQ(name_ranks(std::vector{1, 4, 5, 6, 7, 9, 10}), "ranks 1, 4-7, 9, 10");
}

TEST(Text, AnIntegerIsTheWholeText) {
  EXPECT_EQ(parse_integer("-12"), -12);
  EXPECT_EQ(parse_integer("9223372036854775807"), INT64_MAX);
  for (const char* bad : {"", " 1", "1 ", "0x1", "1.0", "9223372036854775808"}) EXPECT_FALSE(parse_integer(bad)) << bad;
}

TEST(Text, SizesTakeUnitsInEitherCase) {
  for (const char* size : {"4M", "4m", "4MB", "4MiB", "4096k", "4194304"})
    EXPECT_EQ(parse_size(size), 4U << 20) << size;
  EXPECT_EQ(parse_size("1.5K"), 1536U);
  EXPECT_EQ(parse_size("5G"), uint64_t{5} << 30);
  EXPECT_EQ(parse_size("1000003"), 1000003U);
  for (const char* bad : {"", "-1", "abc", "K", "4MM", "nan", "inf", "1e19"}) EXPECT_FALSE(parse_size(bad)) << bad;
}

TEST(Text, SplitDropsEmptyPieces) {
  EXPECT_EQ(split(",a,;bc;", ",;"), (Lines{"a", "bc"}));
  EXPECT_TRUE(split("", ",").empty());
}

TEST(Text, TheHashIsFnv1a) { EXPECT_EQ(stable_hash("foobar"), 0x85944171f73967e8U); }

TEST(Error, AShortageOfDescriptorsNamesTheLimit) {
  EXPECT_TRUE(test::fails_with([] { fail_system("open a door", EMFILE); }, Fault::kSystem,
                               {"cannot open a door: Too many open files", "ulimit -n"}));
}

TEST(Error, AnyExceptionBecomesOne) {
  auto fault_of = [](auto thrown) {
    try {
      throw thrown;
    } catch (...) {
      return current_error().fault();
    }
  };
  EXPECT_EQ(fault_of(Error(Fault::kMismatch, "")), Fault::kMismatch);
  EXPECT_EQ(fault_of(std::bad_alloc()), Fault::kSystem);
  EXPECT_EQ(fault_of(std::out_of_range("")), Fault::kInternal);
  EXPECT_EQ(fault_of(7), Fault::kInternal);
}

class Log : public testing::Test {
 protected:
  ~Log() override {
    set_log_sink(nullptr);
    set_log_level(LogLevel::kWarn);
  }

  // Logs a line at each level, and returns what standard error got after the prefix.
  static Lines printed_at(LogLevel level) {
    set_log_level(level);
    sunk.clear();
    testing::internal::CaptureStderr();
    log(LogLevel::kWarn, "w{}", "\n");
    log(LogLevel::kInfo, "i");
    log(LogLevel::kDebug, "d");
    Lines lines = split(testing::internal::GetCapturedStderr(), "\n");
    for (std::string& line : lines) line.erase(0, line.find("]: ") + 3);
    return lines;
  }

  static inline Lines sunk;
};

TEST_F(Log, TheLevelDecidesWhatIsPrinted) {
  EXPECT_EQ(printed_at(LogLevel::kOff), Lines{});
  EXPECT_EQ(printed_at(LogLevel::kWarn), Lines{"warning: w\\x0a"});
  EXPECT_EQ(printed_at(LogLevel::kDebug), (Lines{"warning: w\\x0a", "i", "d"}));
}

TEST_F(Log, ASinkGetsWarningsAndInfoWhateverTheLevel) {
  set_log_sink([](LogLevel, const char* line) { sunk.emplace_back(line); }, true);
  EXPECT_EQ(printed_at(LogLevel::kWarn), Lines{});
  EXPECT_EQ(sunk, (Lines{"w\\x0a", "i"}));
  EXPECT_EQ(printed_at(LogLevel::kDebug).size(), 3U);
  EXPECT_EQ(sunk, (Lines{"w\\x0a", "i"}));
}

TEST_F(Log, WarningsThatASinkHidesStillReachStandardError) {
  set_log_sink([](LogLevel, const char* line) { sunk.emplace_back(line); }, false);
  EXPECT_EQ(printed_at(LogLevel::kWarn), Lines{"warning: w\\x0a"});
  EXPECT_EQ(printed_at(LogLevel::kOff), Lines{});
  EXPECT_EQ(sunk, (Lines{"w\\x0a", "i"}));
}

}  // namespace
}  // namespace sennit
