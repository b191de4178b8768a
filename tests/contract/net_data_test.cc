// Moving data over one net connection, from rank 0 to rank 1.

#include <deque>

#include "tests/contract/rig/connection.h"
#include "tests/contract/rig/suites.h"

namespace contract {
namespace {

constexpr size_t kMostRequests = 32;

Body with_connection(int version, const std::function<void(Rank&, Connection&)>& body) {
  return [=](Rank& rank) {
    Communicator communicator(version);
    Connection connection(communicator, rank);
    body(rank, connection);
  };
}

// Messages of mixed sizes, empty ones among them, each at an odd place in its own slot.
class Stream {
 public:
  Stream(const Connection& connection, size_t depth)
      : connection_(connection), depth_(depth), slots_(connection, depth * kSlotBytes) {}

  const RegisteredBuffer& slots() const { return slots_; }

  void post(size_t count) {
    for (size_t i = 0; i < count; ++i, ++posted_) {
      open_.push_back(connection_.post_message(bytes_of(posted_), slots_, posted_));
    }
  }

  // Oldest first.
  void finish(size_t count) {
    for (size_t i = 0; i < count; ++i) {
      size_t number = posted_ - open_.size();
      connection_.finish_message(open_.front(), bytes_of(number), number);
      open_.pop_front();
    }
  }

  void test_oldest() { open_.front().test(); }

 private:
  static constexpr size_t kSlotBytes = 320 * kKiB;

  Bytes bytes_of(size_t number) const {
    constexpr std::array<size_t, 9> kSizes = {300 * kKiB, 0, 1, 64 * kKiB, 0, 0, 4095, 64 * kKiB + 1, 8};
    return slots_.part(number % depth_ * kSlotBytes + number % 13, kSizes.at(number % kSizes.size()));
  }

  const Connection& connection_;
  size_t depth_;
  RegisteredBuffer slots_;
  std::deque<Request> open_;
  size_t posted_ = 0;
};

TEST_P(Net, Case13_SizesArriveIntact) {
  run(ranks(2), with_connection(version(), [](Rank&, Connection& connection) {
        for (size_t size :
             {size_t{0}, size_t{1}, size_t{4095}, 64 * kKiB, kMiB, (heavy() ? 1024 : scaled(17, 3)) * kMiB}) {
          connection.pass_message(size, size);
        }
      }));
}

TEST_P(Net, Case14_LargerReceiveIsUntouchedPastTheMessage) {
  run(ranks(2), with_connection(version(), [](Rank&, Connection& connection) {
        RegisteredBuffer buffer(connection, 2 * kMiB);
        for (size_t size : {size_t{0}, size_t{1}, size_t{4095}, 64 * kKiB + 3, kMiB - 1}) {
          scrub(buffer.all());
          Bytes message = buffer.part(0, size);
          Request request = connection.sends() ? connection.post_message(message, buffer, size)
                                               : connection.post(buffer.all(), buffer);
          connection.finish_message(request, message, size);
          EXPECT_TRUE(scrubbed(buffer.all().subspan(size))) << "after " << size << " bytes";
        }
      }));
}

TEST_P(Net, Case14_SmallerReceiveIsAnErrorAndNoOverrun) {
  run(ranks(2), [](Rank& rank) {
    Communicator communicator(version());
    for (auto [sent, room] : {std::pair<size_t, size_t>{1, 0}, {4096, 4095}, {kMiB, 16}, {kMiB + 1, kMiB}}) {
      for (int first : {0, 1}) {
        Connection connection(communicator, rank);
        RegisteredBuffer buffer(connection, connection.sends() ? sent : room);
        std::optional<Request> request;
        if (rank.index() == first) request = connection.post(buffer.all(), buffer);
        rank.barrier();
        // The send may end either way, but it must end.
        int result = result_of([&] { (request ? *request : connection.post(buffer.all(), buffer)).wait(); });
        EXPECT_TRUE(connection.sends() || result == kInvalidUsage) << sent << " into " << room << " gave " << result;
        rank.barrier();
      }
    }
  });
}

TEST_P(Net, Case15_EarlySendsAndEarlyReceivesMatchInOrder) {
  run(ranks(2), with_connection(version(), [](Rank& rank, Connection& connection) {
        Stream stream(connection, kMostRequests);
        for (int early : {0, 1}) {
          if (rank.index() == early) {
            stream.post(kMostRequests);
            repeat_for(heavy() ? 1s : 50ms, [&] { stream.test_oldest(); });
          }
          rank.barrier();
          // The late side goes one message at a time.
          for (size_t i = 0; i < kMostRequests; ++i) {
            if (rank.index() != early) stream.post(1);
            stream.finish(1);
          }
        }
      }));
}

TEST_P(Net, Case16_AllRequestsAreOpenAtOnceAndOnlyTheOldestIsTested) {
  run(ranks(2), with_connection(version(), [](Rank& rank, Connection& connection) {
        size_t max_recvs = list_devices(*connection.table).at(0).max_recvs;
        size_t depth = kMostRequests * (connection.sends() ? max_recvs : 1);
        size_t total = scaled(4, 2) * kMostRequests * max_recvs;
        Stream stream(connection, depth);
        stream.post(depth);
        rank.barrier();
        for (size_t posted = depth; posted < total; ++posted) {
          stream.finish(1);
          stream.post(1);
        }
        stream.finish(depth);
      }));
}

// sennit takes one buffer per receive, so NCCL never groups them. Raising maxRecvs needs a test of placement by tag.
TEST_P(Net, Case17_MultiReceiveIsNeitherAdvertisedNorTaken) {
  run(ranks(2), with_connection(version(), [](Rank& rank, Connection& connection) {
        for (const Properties& device : list_devices(*connection.table)) EXPECT_EQ(device.max_recvs, 1);
        RegisteredBuffer buffer(connection, 200);
        if (!connection.sends()) {
          std::array<Bytes, 2> halves = {buffer.part(0, 100), buffer.part(100, 100)};
          std::array<int, 2> tags = {3, 5};
          void* request = kStalePointer;
          EXPECT_NE(connection.owner->net().irecv(connection.pointer, halves, tags, buffer.region(), true, &request),
                    kSuccess);
          EXPECT_EQ(request, nullptr);
        }
        // The refused call took no message, and a tag (the sender's rank, on both ends) changes nothing.
        rank.barrier();
        EXPECT_EQ(connection.post(buffer.all(), buffer, 4095).wait(), 200U);
      }));
}

// NetTable::irecv overwrites its argument arrays on return. The sender writes each message over the last as soon as
// that is done, while the receiver lags.
TEST_P(Net, Case18_ArgumentsAndFinishedSendBuffersAreFreeForReuse) {
  run(ranks(2), with_connection(version(), [](Rank&, Connection& connection) {
        Stream stream(connection, 1);
        for (int i = 0; i < 18; ++i) {
          if (!connection.sends()) std::this_thread::sleep_for(2ms);
          stream.post(1);
          stream.finish(1);
        }
      }));
}

TEST_P(Net, Case19_OptionalCompletionAndNullArgumentsAreAccepted) {
  run(ranks(2), with_connection(version(), [](Rank&, Connection& connection) {
        const NetTable& net = connection.owner->net();
        RegisteredBuffer buffer(connection, 1000);
        Bytes bytes = buffer.all();
        void* request = kOptionalCompletion;
        int tag = 0;
        if (connection.sends()) {
          noise().fill(bytes, 0);
          check("isend", net.isend(connection.pointer, bytes.data(), bytes.size(), tag, buffer.region(), &request));
        } else {
          check("irecv", net.irecv(connection.pointer, {&bytes, 1}, {&tag, 1}, buffer.region(), false, &request));
        }
        ASSERT_NE(written("isend or irecv", request), nullptr);
        Request(net, request, 0).wait();
        noise().expect(bytes, 0, "the message");
        if (connection.sends()) return;
        request = kStalePointer;
        check("iflush", net.iflush(connection.pointer, bytes.data(), 1000, buffer.region(), &request));
        Request(net, written("iflush", request), 0).wait();
      }));
}

TEST_P(Net, Case21_ReceiverFinishesWhileTheSenderMakesNoCall) {
  run(ranks(2), with_connection(version(), [](Rank& rank, Connection& connection) {
        for (size_t size : {size_t{1}, 30 * kKiB, scaled(8, 2) * kMiB}) {
          RegisteredBuffer buffer(connection, size);
          if (!connection.sends()) std::this_thread::sleep_for(20ms);
          Request request = connection.post_message(buffer.all(), buffer, size);
          connection.finish_message(request, buffer.all(), size);
          rank.barrier();
        }
      }));
}

// NCCL has no barrier before a teardown: once its sends are done, a rank may close, finalize and exit.
TEST_P(Net, Case21_ReceiverFinishesAfterTheSenderHasGone) {
  run(ranks(2), with_connection(version(), [](Rank&, Connection& connection) {
        if (!connection.sends()) std::this_thread::sleep_for(200ms);
        for (size_t number = 0; number < 8; ++number) connection.pass_message(number * 1000, number);
      }));
}

// NCCL registers a user's buffers on the service thread while the progress thread is busy with the same comm.
TEST_P(Net, Case22_RegistrationRunsDuringTraffic) {
  run(ranks(2), with_connection(version(), [](Rank&, Connection& connection) {
        Stream stream(connection, 8);
        const RegisteredBuffer& slots = stream.slots();
        Buffer other(64 * kKiB);
        std::atomic<int> rounds = 0;
        std::jthread registrar([&](const std::stop_token& token) {
          for (; !token.stop_requested(); ++rounds) {
            Registration same(connection, slots.all());
            Registration overlapping(connection, slots.part(100, kMiB));
            Registration apart(connection, other.all());
            Registration again(connection, other.all());
            same.deregister();
          }
        });
        stream.post(7);
        for (int message = 0; message < scaled(200, 40); ++message) {
          eventually("a round of registrations", [&] { return rounds > message / 8; });
          stream.post(1);
          stream.finish(1);
        }
        stream.finish(7);
      }));
}

TEST_P(Net, Case22_UnadvertisedMemoryIsRefused) {
  run(ranks(2), with_connection(version(), [](Rank&, Connection& connection) {
        int advertised = list_devices(*connection.table).at(0).memories;
        Buffer buffer(4 * kKiB);
        for (int memory : {0, int{kCudaMemory}, int{kDmaBufMemory}, 8}) {
          if ((advertised & memory) != 0) continue;
          EXPECT_NE(result_of([&] { Registration(connection, buffer.all(), memory); }), kSuccess) << memory;
        }
        connection.pass_message(1000);
      }));
}

}  // namespace
}  // namespace contract
