// Seeded traffic of every kind, among cuts, errors and cancels.
#include <random>

#include "tests/support/effort.h"
#include "tests/verbs/rig.h"

namespace sennit::net::test {
namespace {

constexpr std::byte kTakenBack{0x5a};

// One end's memory for a message. Its owner overwrites it as soon as the transfer has ended or is cancelled, so a late
// read spoils the message, and a late write shows here.
class Side {
 public:
  enum Kind { kCached, kPinned, kGpu };

  Side(Station& owner, size_t size, Kind kind) : station(owner), host_(kind == kGpu ? 0 : size) {
    memory = host_;
    if (kind == kPinned) pinned = station.endpoint->pin({host_.data(), size});
    if (kind != kGpu) return;
    gpu_.emplace(station, size + 1);
    memory = gpu_->first(size);
    pinned = gpu_->pinned;
  }

  std::vector<std::byte> read() const { return gpu_ ? gpu_->memory.read(0, memory.size()) : host_; }
  void write(const std::vector<std::byte>& bytes) {
    gpu_ ? gpu_->memory.fill(0, bytes) : static_cast<void>(std::ranges::copy(bytes, host_.begin()));
  }
  void take_back() {
    write(std::vector(memory.size(), kTakenBack));
    over = true;
  }

  Station& station;
  std::span<std::byte> memory;
  std::shared_ptr<Pinned> pinned;
  std::atomic<bool> over{false};
  Tracked<Send>* send = nullptr;
  Tracked<Receive>* receive = nullptr;

 private:
  std::vector<std::byte> host_;
  std::optional<GpuBuffer> gpu_;
};

struct Message {
  Message(size_t number, bool is_direct, size_t size, Station& sender, Side::Kind source, Station& receiver,
          Side::Kind target)
      : id(static_cast<uint32_t>(number)), direct(is_direct), from(sender, size, source), to(receiver, size, target) {}

  uint32_t id;
  bool direct;
  Side from;
  Side to;
  bool cancelled = false;
};

class Storm {
 public:
  explicit Storm(unsigned seed) : random_(seed) {}

  ~Storm() {
    for (Message& message : messages_) {
      for (Side* side : {&message.from, &message.to}) stop(*side);
    }
  }

  void step() {
    size_t choice = pick(100);
    if (choice < 30) {
      add();
    } else if (choice < 60) {
      if (!unposted_.empty()) post(pick(unposted_.size()));
    } else if (choice < 62) {
      cancel_recent();
    } else if (choice < 68) {
      disturb();
    } else if (choice < 80) {
      fake::let_through(1 + static_cast<int>(pick(4)));
    } else {
      std::this_thread::sleep_for(std::chrono::milliseconds(pick(40) == 0 ? 300 : pick(8)));
    }
  }

  void finish() {
    repair();
    while (!unposted_.empty()) post(0);
    for (Message& message : messages_) {
      if (message.cancelled) continue;
      ASSERT_TRUE(message.to.station.succeeds(*message.to.receive)) << "message " << message.id;
      ASSERT_TRUE(message.from.station.succeeds(*message.from.send)) << "message " << message.id;
    }
    bool only_for_gpus = route_of(*pair_.a).ends_with("its own memory");
    ASSERT_TRUE(only_for_gpus ? exchanges(pair_, kMiB) : comes_to_use_rdma(pair_));
    for (Message& message : messages_) {
      stop(message.to);
      ASSERT_TRUE(message.to.read() == std::vector(message.to.memory.size(), kTakenBack)) << "message " << message.id;
    }
  }

 private:
  size_t pick(size_t count) { return random_() % count; }
  std::string any_port() { return text("fake{}:1", pick(4)); }

  void add() {
    size_t size = pick(size_t{2} << (pick(3) == 0 ? pick(17) : 16 + pick(5)));
    bool direct = pick(4) == 0;
    auto kind = [&] { return static_cast<Side::Kind>(pick(direct ? 3 : 2)); };
    bool forth = pick(2) == 0;
    Side::Kind source = kind();
    Message& message = messages_.emplace_back(messages_.size(), direct, size, forth ? *pair_.a : *pair_.b, source,
                                              forth ? *pair_.b : *pair_.a, kind());
    message.from.write(pattern(size, message.id));
    unposted_.emplace_back(&message, true);
    unposted_.emplace_back(&message, false);
    post(unposted_.size() - 1 - pick(2));
  }

  void post(size_t index) {
    Message& message = *unposted_[index].first;
    bool sends = unposted_[index].second;
    unposted_.erase(unposted_.begin() + static_cast<ptrdiff_t>(index));
    Side& side = sends ? message.from : message.to;
    if (side.over) return;
    auto prepare = [&](auto& transfer) {
      transfer.data = side.memory.data();
      transfer.memory = side.pinned.get();
      transfer.direct = message.direct;
      transfer.then = [&side, sends, id = message.id] {
        EXPECT_FALSE(side.over) << "message " << id << " ended twice, or after its cancel";
        EXPECT_TRUE(sends || side.read() == pattern(side.memory.size(), id)) << "message " << id << " is wrong";
        side.take_back();
      };
    };
    if (sends) {
      side.send = &side.station.lend(message.id, side.memory, [&](Tracked<Send>& send) {
        prepare(send);
        send.priority = -static_cast<int>(pick(3));
      });
    } else {
      side.receive = &side.station.receive(message.id, 0, [&](Tracked<Receive>& receive) {
        prepare(receive);
        receive.capacity = side.memory.size();
        receive.ordered = pick(5) == 0;
      });
    }
  }

  static void stop(Side& side) {
    if (side.send != nullptr) cancel(side.station, *side.send);
    if (side.receive != nullptr) cancel(side.station, *side.receive);
    if (!side.over) side.take_back();
  }

  void cancel_recent() {
    if (messages_.empty()) return;
    Message& message = messages_[messages_.size() - 1 - pick(std::min<size_t>(messages_.size(), 4))];
    message.cancelled = true;
    stop(pick(2) == 0 ? message.from : message.to);
  }

  void disturb() {
    auto event = pick(2) == 0 ? fake::Event::kRaised : fake::Event::kNone;
    std::string port = any_port();
    switch (pick(8)) {
      case 0: return fake::take_down(port, event);
      case 1: return fake::set_reach(port, any_port(), false);
      case 2: return fake::hold(port);
      case 3: return fake::hold();
      case 4: {
        auto side = static_cast<fake::Side>(pick(2));
        return fake::fail_completion(side, static_cast<ibv_wc_status>(1 + pick(IBV_WC_GENERAL_ERR)), 3);
      }
      default: return repair();
    }
  }

  static void repair() {
    for (int from = 0; from < 4; ++from) {
      fake::bring_up(text("fake{}:1", from));
      for (int to = 0; to < 4; ++to) fake::set_reach(text("fake{}:1", from), text("fake{}:1", to), true);
    }
    fake::release();
  }

  Pair make_pair() {
    fake::reset(pick(2) == 0 ? fake::roce_devices(4) : fake::infiniband_devices(4));
    Variables variables = {{"SENNIT_TRANSPORT", pick(2) == 0 ? "auto" : "verbs"},
                           {"NCCL_IB_TIMEOUT", pick(2) == 0 ? "10" : "20"}};
    std::shared_ptr<Endpoint> first = endpoint_on("fake0,fake1", variables, 1 + pick(2));
    return {first, pick(5) == 0 ? first : endpoint_on("fake2,fake3", variables, 1 + pick(2))};
  }

  std::mt19937 random_;
  Log log_;
  Pair pair_ = make_pair();
  std::deque<Message> messages_;
  std::vector<std::pair<Message*, bool>> unposted_;  // true for the send
};

class RandomTraffic : public testing::TestWithParam<unsigned> {};

TEST_P(RandomTraffic, NothingIsLostDoubledOrTouchedLate) {
  Storm storm(GetParam());
  for (int step = 0; step < 400; ++step) storm.step();
  storm.finish();
}

INSTANTIATE_TEST_SUITE_P(Seeds, RandomTraffic, testing::Range(0U, sennit::test::full_run() ? 100U : 6U));

}  // namespace
}  // namespace sennit::net::test
