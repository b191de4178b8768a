#include "net/status/status.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "base/error.h"

namespace sennit::net {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

Status example() {
  Status status;
  status.job = "slurm 7";
  status.program = "python";
  status.microseconds = 123456789012;
  status.rails["tcp 10.0.0.1 (eth0)"] = {UINT64_MAX, 2, 3};
  status.queues[-4] = {5, 6};
  status.activities.push_back({"group 1", 1, 8, 9, "barrier", "rank 2", 1500, ""});
  return status;
}

TEST(Status, ComesBackAsItWent) {
  Status status = decode_status(encode_status(example()));
  EXPECT_EQ(encode_status(status), encode_status(example()));
  EXPECT_EQ(status.rails.at("tcp 10.0.0.1 (eth0)").sent, UINT64_MAX);
  EXPECT_EQ(status.queues.at(-4).operations, 6U);
  EXPECT_EQ(status.activities.at(0).waits_for, "rank 2");
}

TEST(Status, OutsideTextStaysInItsField) {
  Status status = example();
  status.job = "a\tb\nrail\tx\t1\t2\t3\x1b[2J";
  Status decoded = decode_status(encode_status(status));
  EXPECT_EQ(decoded.job, R"(a\x09b\x0arail\x09x\x091\x092\x093\x1b[2J)");
  EXPECT_EQ(decoded.rails.size(), 1U);
  EXPECT_EQ(decode_status("sennit-status 1\nprocess\t\x1b[2J\tp\t1\t0\nend\n").job, R"(\x1b[2J)");
}

TEST(Status, AHugeOneKeepsWhatMattersAndFitsASocket) {
  Status status;
  std::string long_text(5000, '\n');
  status.activities.assign(1000, {long_text, 0, 2, 0, long_text, long_text, 0, ""});
  status.activities[700].still_milliseconds = 9000;
  status.activities[900].failure = "lost rank 1";
  for (int priority = 0; priority < 1000; ++priority) status.queues[priority] = {10, 1};
  std::string encoded = encode_status(status);
  EXPECT_LT(encoded.size(), size_t{128} << 10);

  Status decoded = decode_status(encoded);
  EXPECT_EQ(decoded.activities.at(0).failure, "lost rank 1");
  EXPECT_EQ(decoded.activities.at(1).still_milliseconds, 9000U);
  EXPECT_EQ(decoded.activities.size() + decoded.left_out, 1000U);
  uint64_t bytes = 0;
  for (const auto& [priority, queue] : decoded.queues) bytes += queue.bytes;
  EXPECT_EQ(bytes, 10000U);
}

TEST(Status, NoPartOfOneIsTakenForTheWhole) {
  std::string whole = encode_status(example());
  for (size_t length = 0; length < whole.size(); ++length) {
    EXPECT_THROW(decode_status(whole.substr(0, length)), Error) << length;
  }
}

TEST(Status, DamageIsRefusedAndAdditionsAreSkipped) {
  for (const char* line :
       {"rail", "rail\tx\t1\t2", "rail\tx\t1\t2\t-3", "queue\t99999999999\t1\t1", "queue\t1x\t1\t1"}) {
    EXPECT_THROW(decode_status(text("sennit-status 1\n{}\nend\n", line)), Error) << line;
  }
  EXPECT_THAT([] { decode_status("sennit-status 2\nend\n"); }, ThrowsMessage<Error>(HasSubstr("another version")));
  EXPECT_EQ(decode_status("sennit-status 1\nnews\t1\n\nqueue\t1\t2\t3\tmore\nend\n").queues.at(1).operations, 3U);
}

}  // namespace
}  // namespace sennit::net
