// The soak's job: rounds of concurrent, checked operations of random kinds, sizes and priorities, on all ranks and on
// smaller groups that come and go. It reports and stops as bench/programs/rounds.cc does.
#include <fcntl.h>
#include <poll.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <optional>
#include <random>
#include <thread>
#include <utility>

#include "base/clock.h"
#include "bench/programs/program.h"
#include "bench/programs/sennit_group.h"

namespace sennit::bench {
namespace {

constexpr uint64_t kMostElements = uint64_t{1} << 19U;
constexpr int kRoundsPerGroup = 8;
constexpr auto kRest = std::chrono::milliseconds(20);

// A different one for each salt and index, so that what is stale or misplaced is wrong. Sums wrap, and so are exact.
uint32_t value_at(uint32_t salt, uint64_t index) {
  uint32_t mixed = (static_cast<uint32_t>(index) ^ salt) * 0x9E3779B1U;
  return (mixed ^ (mixed >> 15U)) * 0x85EBCA6BU;
}

// Of a rank's input. Those of n ranks add up to n squared.
uint32_t weight_of(uint64_t rank) { return 2 * rank + 1; }

// One operation at a time, with its buffers. All ranks draw alike from `random`, whatever their group.
class Operation {
 public:
  void start(const SennitGroup& group, std::mt19937& random, bool spoiled) {
    rank_ = sennit_group_rank(group.get());
    size_ = sennit_group_size(group.get());
    kind_ = static_cast<Kind>(random() % kKindNames.size());
    salt_ = random();
    root_ = static_cast<int>(random() % size_);
    // Half are spread evenly over the powers of two, and half are large enough to use every rail.
    double exponent = std::uniform_real_distribution<double>(0, std::log2(kMostElements))(random);
    uint64_t large = random() % kMostElements;
    share_ = std::max<uint64_t>((random() % 2 == 0 ? large : std::llround(std::exp2(exponent))) / size_, 1);
    for (uint64_t i = 0; i < count(); ++i) input_[i] = value_at(salt_, i) * weight_of(rank_);
    if (spoiled) ++input_[0];
    post(group.get(), static_cast<int>(random() % 4 / 3));
  }

  // Returns the bytes that it checked.
  uint64_t finish() {
    for (sennit_request*& request : requests_) {
      if (request != nullptr) require(sennit_wait(std::exchange(request, nullptr)));
    }
    uint64_t length = kind_ == kReduceScatter ? share_ : kind_ == kReduce && rank_ != root_ ? 0 : count();
    for (uint64_t i = 0; i < length; ++i) {
      if (output_[i] == expected(i)) continue;
      fail(Fault::kInternal, "WRONG element {} of {} in {} on rank {} of {}: {}, not {}", i, length,
           kKindNames.at(kind_), rank_, size_, output_[i], expected(i));
    }
    return length * sizeof(uint32_t);
  }

 private:
  enum Kind : uint8_t { kAllReduce, kReduce, kReduceScatter, kAllGather, kAllToAll, kBroadcast, kPassOn };
  static constexpr std::array kKindNames = {"all-reduce", "reduce",    "reduce-scatter",  "all-gather",
                                            "all-to-all", "broadcast", "send and receive"};

  uint64_t count() const { return share_ * size_; }
  int previous() const { return (rank_ + size_ - 1) % size_; }

  void post(sennit_group* group, int priority) {
    const uint32_t* in = input_.data();
    uint32_t* out = output_.data();
    sennit_request** request = requests_.data();
    constexpr sennit_type kType = SENNIT_UINT32;
    switch (kind_) {
      case kAllReduce: return require(sennit_all_reduce(group, in, out, count(), kType, SENNIT_SUM, priority, request));
      case kReduce: return require(sennit_reduce(group, in, out, count(), kType, SENNIT_SUM, root_, priority, request));
      case kReduceScatter:
        return require(sennit_reduce_scatter(group, in, out, share_, kType, SENNIT_SUM, priority, request));
      case kAllGather: return require(sennit_all_gather(group, in, out, share_, kType, priority, request));
      case kAllToAll: return require(sennit_all_to_all(group, in, out, share_, kType, priority, request));
      case kBroadcast: return require(sennit_broadcast(group, in, out, count(), kType, root_, priority, request));
      case kPassOn:
        require(sennit_send(group, in, count(), kType, (rank_ + 1) % size_, salt_, priority, request));
        return require(sennit_receive(group, out, count(), kType, previous(), salt_, priority, request + 1));
    }
  }

  uint32_t expected(uint64_t i) const {
    uint32_t all = size_ * size_;
    switch (kind_) {
      case kAllReduce:
      case kReduce: return value_at(salt_, i) * all;
      case kReduceScatter: return value_at(salt_, rank_ * share_ + i) * all;
      case kAllGather: return value_at(salt_, i % share_) * weight_of(i / share_);
      case kAllToAll: return value_at(salt_, rank_ * share_ + i % share_) * weight_of(i / share_);
      case kBroadcast: return value_at(salt_, i) * weight_of(root_);
      case kPassOn: break;
    }
    return value_at(salt_, i) * weight_of(previous());
  }

  std::vector<uint32_t> input_ = std::vector<uint32_t>(kMostElements);
  std::vector<uint32_t> output_ = std::vector<uint32_t>(kMostElements);
  std::array<sennit_request*, 2> requests_{};
  Kind kind_ = kAllReduce;
  int rank_ = 0;
  int size_ = 1;
  int root_ = 0;
  uint32_t salt_ = 0;
  uint64_t share_ = 1;
};

// What rank 1 does wrong on purpose, to show that the soak notices.
struct Defects {
  bool spoil = false;
  bool leak = false;
};

void leak() {
  static std::vector<std::vector<char>> kept;
  kept.emplace_back(size_t{1} << 20U, 1);
  if (open("/dev/null", O_RDONLY) < 0) fail_system("leak a descriptor");
  std::thread(pause).detach();
}

bool all_should_stop(SennitGroup& world, Place place) {
  pollfd input{STDIN_FILENO, POLLIN, 0};
  double ended = place.rank == 0 && poll(&input, 1, 0) > 0 ? 1 : 0;
  world.maximize(&ended, 1);
  return ended != 0;
}

void run_rounds(Place place, int seed, Defects defects) {
  std::array<Operation, 3> operations;  // outlive the groups, which may be using their buffers after a failure
  std::mt19937 random(seed);
  SennitGroup world;
  std::optional<SennitGroup> part;
  for (uint64_t round = 0; !all_should_stop(world, place); ++round) {
    if (round % kRoundsPerGroup == 0) part = world.split(static_cast<int>(value_at(random(), place.rank) >> 31U));
    for (Operation& one : operations) one.start(random() % 3 == 0 && part ? *part : world, random, defects.spoil);
    uint64_t bytes = 0;
    for (Operation& one : operations) bytes += one.finish();
    print_result(place,
                 text(R"({{"ended": {:.6f}, "bytes": {}}})", to_seconds(Clock::now().time_since_epoch()), bytes));
    if (defects.leak) leak();
    std::this_thread::sleep_for(kRest);
  }
}

}  // namespace
}  // namespace sennit::bench

int main(int argc, char** argv) {
  using namespace sennit::bench;
  int seed = 0;
  Defects defects;
  return run_program(argc, argv,
                     {{"--seed", "of the operations and values; the same on all ranks", &seed},
                      {"--spoil", "rank 1 changes one element of each input", &defects.spoil},
                      {"--leak", "rank 1 leaks memory, a descriptor and a thread in each round", &defects.leak}},
                     [&](Place place) { run_rounds(place, seed, place.rank == 1 ? defects : Defects()); });
}
