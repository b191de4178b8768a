// The tuner. Each rank asks its own, and the job hangs unless all choose alike.

#include <algorithm>
#include <cfloat>

#include "tests/contract/rig/communicator.h"
#include "tests/contract/rig/logger.h"
#include "tests/contract/rig/suites.h"

namespace contract {
namespace {

enum Algorithm : int { kTree, kRing, kCollNetDirect, kCollNetChain, kNvls, kNvlsTree, kPat };
enum Protocol : int { kLl, kLl128, kSimple };
constexpr int kAlgorithms = 7;
constexpr int kProtocols = 3;
constexpr int kAllReduce = 4;
constexpr int kCollectives = 10;  // more than the tuner can know
constexpr int kNoChoice = -1;

// Microseconds, by algorithm and then protocol. A negative cell is unavailable.
using Costs = std::vector<float>;

constexpr int cell_of(int algorithm, int protocol) { return algorithm * kProtocols + protocol; }

struct Shape {
  size_t ranks;
  size_t nodes;
};
constexpr std::array<Shape, 7> kShapes = {{{1, 1}, {8, 1}, {2, 2}, {3, 3}, {8, 8}, {32, 4}, {16384, 2048}}};
constexpr std::array<size_t, 11> kSizes = {0,    4,         4095,       32 * kKiB,       64 * kKiB + 1, 512 * kKiB,
                                           kMiB, 25 * kMiB, 256 * kMiB, size_t{1} << 40, SIZE_MAX};

class TunerPlugin {
 public:
  TunerPlugin(int version, const Shape& shape) : table_(library_, "ncclTunerPlugin", version) {
    Buffer constants(1152);
    noise().fill(constants.all(), 0);
    int per_node = static_cast<int>(shape.ranks / shape.nodes);
    std::array<int, 3> nvlink_domains = {static_cast<int>(shape.nodes), per_node, per_node};
    check("tuner init", version < 5 ? table_.call(1, shape.ranks, shape.nodes, &logger, &context_)
                                    : table_.call(1, &context_, uint64_t{1}, shape.ranks, shape.nodes, &logger,
                                                  nvlink_domains.data(), constants.data()));
    written("tuner init", context_);
    noise().expect(constants.all(), 0, "NCCL's cost constants");
  }
  TunerPlugin(const TunerPlugin&) = delete;
  TunerPlugin& operator=(const TunerPlugin&) = delete;
  ~TunerPlugin() { EXPECT_EQ(table_.call(3, context_), kSuccess); }

  // The table as the tuner leaves it.
  Costs tune(int collective, size_t bytes, Costs costs, int registered = 0) const {
    int channels = 0;
    if (table_.version() == 2) {
      tune_without_table(collective, bytes, costs, &channels);
    } else {
      size_t size = costs.size() * sizeof(float);
      std::byte* flat = cells_.all().last(size).data();
      std::memcpy(flat, costs.data(), size);
      int algorithms = static_cast<int>(costs.size()) / kProtocols;
      check("getCollInfo",
            table_.version() == 3
                ? table_.call(2, context_, collective, bytes, 1, flat, algorithms, kProtocols, &channels)
                : table_.call(2, context_, collective, bytes, 1, flat, algorithms, kProtocols, registered, &channels));
      std::memcpy(costs.data(), flat, size);
    }
    EXPECT_EQ(channels, 0) << "NCCL would use this channel count unchecked";
    return costs;
  }

  size_t chunk_size(int collective, size_t bytes, int cell, int channels, size_t proposed) const {
    if (table_.slot(4) == nullptr) abandon("the tuner has no getChunkSize");
    check("getChunkSize",
          table_.call(4, context_, collective, bytes, cell / kProtocols, cell % kProtocols, channels, &proposed));
    return proposed;
  }

 private:
  // v2 is told whether CollNet and NVLS are available, and names a cell or none. A named cell becomes a cost of 0.
  void tune_without_table(int collective, size_t bytes, Costs& costs, int* channels) const {
    auto available = [&](int algorithm) { return costs.at(cell_of(algorithm, kSimple)) >= 0 ? 1 : 0; };
    int algorithm = kNoChoice;
    int protocol = kNoChoice;
    check("getCollInfo", table_.call(2, context_, collective, bytes, available(kCollNetChain), available(kNvls), 1,
                                     &algorithm, &protocol, channels));
    if (algorithm != kNoChoice || protocol != kNoChoice) costs.at(cell_of(algorithm, protocol)) = 0;
  }

  Library library_{library_path("libnccl-tuner-sennit.so")};
  Table table_;
  void* context_ = kStalePointer;
  Buffer cells_{sizeof(float) * kAlgorithms * kProtocols};
};

// Distinct costs. Ring and tree are available, CollNet and NVLS on request, and only with Simple.
Costs usual_costs(int algorithms, uint64_t seed, bool collnet, bool nvls) {
  Costs costs(static_cast<size_t>(algorithms) * kProtocols, -1);
  for (int cell = 0; cell < algorithms * kProtocols; ++cell) {
    int algorithm = cell / kProtocols;
    bool offered = algorithm <= kCollNetChain ? collnet : nvls;
    if (algorithm <= kRing || (offered && cell % kProtocols == kSimple)) {
      costs[cell] = static_cast<float>(mix(seed, cell) % 1000 * 32 + cell + 1);
    }
  }
  return costs;
}

// v2 sees no table. For the others, any cell may be ruled out, and fp8 scaling turns -1 into -1024.
std::vector<Costs> tables_for(int version) {
  std::vector<Costs> tables;
  for (uint64_t seed = 0; seed < 32; ++seed) {
    Costs costs = usual_costs(6 + static_cast<int>(seed % 2), seed, (seed & 2) != 0, (seed & 4) != 0);
    for (size_t cell = 0; version > 2 && seed >= 8 && cell < costs.size(); ++cell) {
      if (mix(cell, seed) % 3 == 0 || seed == 31) costs[cell] = seed >= 20 ? -1024 : -1;
    }
    tables.push_back(costs);
  }
  return tables;
}

using Question = std::function<void(const TunerPlugin&, int collective, size_t bytes)>;

void ask_everywhere(int version, const Question& ask) {
  for (const Shape& shape : kShapes) {
    TunerPlugin tuner(version, shape);
    for (int collective = 0; collective < kCollectives; ++collective) {
      for (size_t bytes : kSizes) {
        ask(tuner, collective, bytes);
        if (!testing::Test::HasFailure()) continue;
        abandon("in collective " + std::to_string(collective) + " of " + std::to_string(bytes) + " bytes on " +
                std::to_string(shape.ranks) + " ranks and " + std::to_string(shape.nodes) + " nodes");
      }
    }
  }
}

// Up to 2.30 NCCL takes the first of the lowest cells that the tuner left non-negative.
int older_choice(const Costs& tuned) {
  int best = kNoChoice;
  for (int cell = 0; cell < std::ssize(tuned); ++cell) {
    if (tuned[cell] >= 0 && tuned[cell] < (best == kNoChoice ? FLT_MAX : tuned[best])) best = cell;
  }
  return best;
}

// 2.32 takes the lowest of the cells that it offered, negative or not, and breaks ties in another order.
int newer_choice(const Costs& offered, const Costs& tuned) {
  int best = kNoChoice;
  for (int cell = 0; cell < std::ssize(tuned); ++cell) {
    if (offered[cell] >= 0 && tuned[cell] < FLT_MAX && (best == kNoChoice || tuned[cell] <= tuned[best])) best = cell;
  }
  return best;
}

bool is_collnet(int cell) { return cell / kProtocols == kCollNetDirect || cell / kProtocols == kCollNetChain; }

TEST_P(Tuner, Case43_KeepsNegativeCellsAndWritesNone) {
  run_alone([] {
    std::vector<Costs> tables = tables_for(version());
    ask_everywhere(version(), [&](const TunerPlugin& tuner, int collective, size_t bytes) {
      for (const Costs& offered : tables) {
        Costs tuned = tuner.tune(collective, bytes, offered);
        for (size_t cell = 0; cell < offered.size(); ++cell) {
          bool sound = offered[cell] < 0 ? tuned[cell] == offered[cell] : tuned[cell] >= 0 && tuned[cell] < FLT_MAX;
          EXPECT_TRUE(sound) << "cell " << cell << " went from " << offered[cell] << " to " << tuned[cell];
        }
        EXPECT_LE(std::ranges::count(tuned, 0.0F), 1);
      }
    });
  });
}

TEST_P(Tuner, Case44_EveryRankAndReleaseChoosesAlike) {
  run(Job{.places = {{0, 0}, {1, 0}, {2, 1}}}, [](Rank& rank) {
    // The net runs on rank 0, never started on rank 1, and has nothing to start on for rank 2.
    std::optional<Communicator> communicator;
    if (rank.index() == 0) communicator.emplace(kNewestNet);
    if (rank.index() == 2) setenv("NCCL_SOCKET_IFNAME", "no-such-nic7", 1);
    std::vector<Costs> tables = tables_for(version());
    uint64_t choices = 0;
    ask_everywhere(version(), [&](const TunerPlugin& tuner, int collective, size_t bytes) {
      for (const Costs& offered : tables) {
        Costs tuned = tuner.tune(collective, bytes, offered, 0);
        EXPECT_TRUE(tuner.tune(collective, bytes, offered, 1) == tuned) << "registration changes the choice";
        int choice = older_choice(tuned);
        EXPECT_EQ(choice, newer_choice(offered, tuned));
        EXPECT_TRUE(choice == kNoChoice ? older_choice(offered) == kNoChoice : offered[choice] >= 0) << choice;
        choices = mix(choices, choice);
      }
    });
    EXPECT_TRUE(rank.all_agree(choices));
  });
}

TEST_P(Tuner, Case44_SteersToCollNetOnlyWhereItIsAvailable) {
  run_alone([] {
    TunerPlugin tuner(version(), {8, 8});
    Costs offered = usual_costs(kAlgorithms, 0, true, false);
    offered[cell_of(kCollNetDirect, kSimple)] = -1;
    offered[cell_of(kCollNetChain, kSimple)] = 1e6;
    int steered = 0;
    for (size_t bytes : kSizes) {
      steered += is_collnet(older_choice(tuner.tune(kAllReduce, bytes, offered))) ? 1 : 0;
      EXPECT_FALSE(is_collnet(older_choice(tuner.tune(kAllReduce, bytes, usual_costs(kAlgorithms, 0, false, false)))));
    }
    EXPECT_GT(steered, 0);
  });
}

TEST_P(Tuner, YieldsToAForcedAlgorithmOrProtocol) {
  for (auto forced : {std::pair{"NCCL_ALGO", "Ring"}, std::pair{"NCCL_PROTO", "LL"}}) {
    run_alone([forced] {
      setenv(forced.first, forced.second, 1);
      std::vector<Costs> tables = tables_for(version());
      ask_everywhere(version(), [&](const TunerPlugin& tuner, int collective, size_t bytes) {
        for (const Costs& offered : tables) EXPECT_TRUE(tuner.tune(collective, bytes, offered) == offered);
      });
    });
  }
}

// NCCL rounds the size down to a multiple of 512 and then divides by it.
TEST_P(TunerV6, Case45_ChunksAreMultiplesOf512AndEqualOnAllRanks) {
  run(Job{.places = {{0, 0}, {1, 1}}}, [](Rank& rank) {
    std::optional<Communicator> communicator;
    if (rank.index() == 0) communicator.emplace(kNewestNet);
    uint64_t chunks = 0;
    ask_everywhere(version(), [&](const TunerPlugin& tuner, int collective, size_t bytes) {
      for (int cell = 0; cell < kAlgorithms * kProtocols; ++cell) {
        for (int channels : {1, 2, 12, 64}) {
          for (size_t proposed : {size_t{512}, 32 * kKiB, 512 * kKiB}) {
            size_t chunk = tuner.chunk_size(collective, bytes, cell, channels, proposed);
            EXPECT_TRUE(chunk >= 512 && chunk % 512 == 0) << chunk << " for cell " << cell;
            chunks = mix(chunks, chunk);
          }
        }
      }
    });
    EXPECT_TRUE(rank.all_agree(chunks));
  });
}

}  // namespace
}  // namespace contract
