#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/settings.h"
#include "tests/collectives/trial.h"
#include "tests/simulation/network.h"

namespace sennit::test::simulation {

struct GroupPlan {
  int parent = -1;           // -1 for the first, which has all ranks
  int round = 0;             // at whose start it is split off
  std::vector<int> members;  // in the group's order
};

struct Step {
  enum class Form {
    kCollective,
    kBarrier,
    kHeld,   // an all-reduce, whose blocks each rank releases in an order of its own
    kShift,  // each rank sends to the one that is `what.root` places on
  };

  Form form = Form::kCollective;
  int group = 0;
  Case what{};
  uint64_t held_block = 0;
  bool own_priorities = false;     // each rank picks one
  std::optional<int> dissenter{};  // the rank that gives another count
};

// It strikes `delay` after its rank has come to the round; round -1 is the start-up. The last three strike only there.
struct Mishap {
  enum class Kind { kReset, kStall, kNicDown, kHostDown, kStop, kKill, kLate, kAbort, kLeave };
  static constexpr Duration kForEver = Duration::max();

  Kind kind = Kind::kReset;
  int rank = 0;
  int round = 0;
  Duration delay{};
  Duration length{};
  int nic = 0;
};

// A job, and all that happens to it. In each round a rank posts its steps, with those of different groups in an order
// of its own, and then waits for some of what it has open. So no program can deadlock a correct engine.
struct Program {
  uint64_t seed = 0;
  std::vector<int> hosts;  // by rank
  int nics = 1;
  Weather weather;
  Settings settings;
  // Without it, a deadlock cannot pass for a late rank.
  bool operations_time_out = false;
  // A rank that closes while the network is down may take a message with it.
  bool ranks_close_together = false;

  std::vector<GroupPlan> groups;
  std::vector<std::vector<Step>> rounds;
  std::vector<Mishap> mishaps;
  // Empty if every call must succeed.
  std::vector<sennit_status> excused;

  int ranks() const { return static_cast<int>(hosts.size()); }
};

Program random_program(uint64_t seed);

std::string describe(const Mishap& mishap);
std::string describe(const Program& program);

}  // namespace sennit::test::simulation
