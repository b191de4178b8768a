#include "tests/collectives/job.h"
#include "tests/collectives/trial.h"

namespace sennit::test {
namespace {

using PointToPoint = OverTransport;
INSTANTIATE_OVER_TRANSPORTS(PointToPoint);

// Messages in flight, whose contents follow from their seeds.
class Messages {
 public:
  explicit Messages(const Rank& me) : group_(me.group) {}

  void send(int peer, uint32_t tag, uint64_t seed, size_t size, int priority = 0) {
    Message& message = messages_.emplace_back(Message{seed, random_bytes(seed, size)});
    must(sennit_send(group_, message.data.data(), size, SENNIT_UINT8, peer, tag, priority, &message.request));
  }

  void receive(int peer, uint32_t tag, uint64_t seed, size_t size) {
    Message& message = messages_.emplace_back(Message{seed, Bytes(size)});
    must(sennit_receive(group_, message.data.data(), size, SENNIT_UINT8, peer, tag, 0, &message.request));
  }

  void finish_latest() {
    const Message& message = messages_.back();
    must(sennit_wait(message.request));
    EXPECT_TRUE(message.data == random_bytes(message.seed, message.data.size())) << "message " << message.seed;
    messages_.pop_back();
  }

  void finish_all() {
    while (!messages_.empty()) finish_latest();
  }

 private:
  struct Message {
    uint64_t seed = 0;
    Bytes data;
    sennit_request* request = nullptr;
  };

  sennit_group* group_;
  std::vector<Message> messages_;
};

constexpr std::array<size_t, 6> kSizes = {0, 1, 4099, 3000017, 65537, 7};

// With one rank, this goes to itself.
TEST_P(PointToPoint, AroundARing) {
  for (int size : {1, 2, 3, 5}) {
    run_job(ranks(size), [](Rank& me) {
      int previous = (me.rank + me.size - 1) % me.size;
      Messages messages(me);
      for (size_t bytes : kSizes) {
        messages.send((me.rank + 1) % me.size, 0, bytes + me.rank, bytes);
        messages.receive(previous, 0, bytes + previous, bytes);
        messages.finish_all();
      }
    });
  }
}

TEST_P(PointToPoint, ToItselfWithTheReceiveFirst) {
  run_job(ranks(2), [](Rank& me) {
    Messages messages(me);
    for (size_t bytes : kSizes) messages.receive(me.rank, 9, bytes, bytes);
    for (size_t bytes : kSizes) messages.send(me.rank, 9, bytes, bytes);
    messages.finish_all();
  });
}

TEST_P(PointToPoint, OneTagKeepsItsOrderWhateverThePriorities) {
  run_job(ranks(2), [](Rank& me) {
    Messages messages(me);
    for (int i = 0; i < 18; ++i) {
      size_t bytes = kSizes[i % kSizes.size()];
      me.rank == 0 ? messages.send(1, 5, i, bytes, i) : messages.receive(0, 5, i, bytes);
    }
    messages.finish_all();
  });
}

TEST_P(PointToPoint, TagsAreReceivedInAnyOrder) {
  constexpr std::array<uint32_t, 5> kTags = {0, 1, 0x10000, 0x80000000, 0xffffffff};
  run_job(ranks(2), [&](Rank& me) {
    Messages messages(me);
    for (size_t bytes : {8, 1000003}) {
      for (size_t i = 0; i < kTags.size(); ++i) {
        if (me.rank == 0) {
          messages.send(1, kTags[i], kTags[i], bytes);
        } else {
          messages.receive(0, kTags.rbegin()[i], kTags.rbegin()[i], bytes);
          messages.finish_latest();
        }
      }
      messages.finish_all();
    }
  });
}

// More than any window or credit, so that the last message shows whether the unmatched ones block the link.
TEST_P(PointToPoint, UnmatchedSendsBlockNothingElse) {
  run_job(ranks(2), [](Rank& me) {
    Messages messages(me);
    auto post_backlog = [&] {
      for (int i = 0; i < 2020; ++i) {
        size_t bytes = i < 20 ? 1000003 : 2003;
        me.rank == 0 ? messages.send(1, 1, i, bytes) : messages.receive(0, 1, i, bytes);
      }
    };
    if (me.rank == 0) post_backlog();
    run_case(me.group, {.count = 100003});
    me.rank == 0 ? messages.send(1, 2, 0, 100003) : messages.receive(0, 2, 0, 100003);
    messages.finish_latest();
    if (me.rank == 1) post_backlog();
    messages.finish_all();
  });
}

TEST_P(PointToPoint, ASendThatEndedSurvivesItsSender) {
  for (size_t bytes : {8, 1000003}) {
    run_job(ranks(2), [&](Rank& me) {
      Messages messages(me);
      if (me.rank == 1) messages.receive(0, 0, 1, bytes);
      if (me.rank == 0) messages.send(1, 0, 1, bytes);
      if (me.rank == 1) me.meet();
      messages.finish_all();
      me.destroy_group();
      if (me.rank == 0) me.meet();
    });
  }
}

}  // namespace
}  // namespace sennit::test
