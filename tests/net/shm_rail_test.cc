// Both ends of a shared-memory rail in one thread, which decides who moves when.
#include <gtest/gtest.h>

#include <array>
#include <utility>
#include <vector>

#include "net/shm/rail.h"
#include "tests/support/socket_pair.h"

namespace sennit::net::shm {
namespace {

struct End final : RailSink {
  Poller poller{1, -1};
  std::unique_ptr<Rail> rail;
  size_t frames = 0;
  int rooms = 0;

  void on_frame(const Header& /*header*/, const std::byte* /*payload*/) override { ++frames; }
  void begin_frame(const Header& /*header*/) override { ADD_FAILURE() << "a frame came in parts"; }
  std::byte* landing() override { return nullptr; }
  void end_frame() override {}
  void on_room() override { ++rooms; }
  void on_broken(const std::string& reason) override { ADD_FAILURE() << reason; }
};

class ShmRail : public testing::TestWithParam<uint32_t> {
 protected:
  static constexpr size_t kRingBytes = size_t{2} << 20;

  ShmRail() {
    std::array<Descriptor, 2> sockets = sennit::test::socket_pair();
    Descriptor memory = create_memory(0);
    for (End* end : {&writer, &reader}) {
      bool dialled = end == &writer;
      end->rail = make_rail(end->poller, std::move(sockets[dialled ? 0 : 1]), map_memory(memory), dialled);
      end->rail->start(*end);
    }
  }

  // Pushes until the rail refuses, or several rings' worth has gone. The reader takes each frame at once.
  size_t push_to_a_quick_reader(uint32_t length) {
    std::vector<std::byte> payload(length);
    size_t frames = 0;
    for (; frames * (sizeof(Header) + length) < 4 * kRingBytes && writer.rail->ready(length); ++frames) {
      writer.rail->push({.kind = Kind::kData, .length = length}, payload.data());
      reader.poller.poll(false);
    }
    return frames;
  }

  End writer;
  End reader;
};

TEST_P(ShmRail, AReaderThatKeepsUpCannotHoldTheWriterInOnePass) {
  const uint32_t length = GetParam();
  const size_t frame_bytes = sizeof(Header) + length;
  const size_t bound = length <= kMaxNoticeBytes ? 2 * kRingBytes : kRingBytes;
  for (int pass = 0; pass < 3; ++pass) {
    size_t frames = push_to_a_quick_reader(length);
    EXPECT_EQ(frames, (bound + frame_bytes - 1) / frame_bytes);
    EXPECT_EQ(std::exchange(reader.frames, 0), frames);

    EXPECT_FALSE(writer.poller.arm()) << "no bell will ring, so the writer must not sleep";
    writer.poller.disarm();
    EXPECT_TRUE(writer.poller.poll(false));
    EXPECT_EQ(std::exchange(writer.rooms, 0), 1);
  }
}

TEST_F(ShmRail, ANoticeNeedNotWaitForTheNextPass) {
  push_to_a_quick_reader(kSmallMessage);
  EXPECT_FALSE(writer.rail->ready(kSmallMessage));
  EXPECT_TRUE(writer.rail->ready(kMaxNoticeBytes));
}

INSTANTIATE_TEST_SUITE_P(Payloads, ShmRail, testing::Values(0, 1000, kSmallMessage));

}  // namespace
}  // namespace sennit::net::shm
