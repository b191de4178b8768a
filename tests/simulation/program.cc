#include "tests/simulation/program.h"

#include <algorithm>
#include <numeric>

#include "base/text.h"

namespace sennit::test::simulation {
namespace {

using namespace std::chrono_literals;
using enum Mishap::Kind;

// Large jobs are rare, since their cost grows with the square of their size.
int choose_ranks(Dice& dice) {
  if (dice.one_in(100)) return dice.one_in(2) ? 64 : dice.between(33, 63);
  if (dice.one_in(12)) return dice.between(9, dice.one_in(3) ? 32 : 16);
  return dice.one_in(50) ? 1 : dice.between(2, dice.one_in(2) ? 8 : 4);
}

void choose_cluster(Dice& dice, Program& program) {
  int ranks = choose_ranks(dice);
  int hosts = dice.one_in(2) ? ranks : dice.between(1, ranks);
  bool even = dice.one_in(2);
  for (int rank = 0; rank < ranks; ++rank) program.hosts.push_back(even ? rank * hosts / ranks : dice.below(hosts));
  program.nics = dice.between(1, 2);
  program.weather = {dice.spread(5us, 2ms), dice.spread(4 << 10, 1 << 20)};

  using enum AlgorithmChoice;
  Settings& settings = program.settings;
  // Rings are real memory, and slow to get.
  settings.transport = ranks <= 8 && dice.one_in(4) ? TransportChoice::kAuto : TransportChoice::kTcp;
  settings.algorithm = dice.one_in(2) ? kAuto : dice.pick({kOneShot, kDirect, kRadix, kRing, kTwoLevel});
  settings.radix = dice.between(2, 5);
  settings.deterministic = dice.one_in(6);
  settings.block_size = dice.one_in(2) ? 0 : dice.spread(64, 256 << 10);
  settings.tcp_streams = dice.between(1, 3);
  settings.threads = 1;
}

void choose_groups(Dice& dice, Program& program) {
  program.groups.push_back({.members = std::vector<int>(program.ranks())});
  std::iota(program.groups[0].members.begin(), program.groups[0].members.end(), 0);
  for (int more = dice.between(0, 3); more > 0; --more) {
    int parent = dice.below(program.groups.size());
    GroupPlan group = program.groups[parent];
    group.parent = parent;
    group.round = dice.between(group.round, static_cast<int>(program.rounds.size()) - 1);
    dice.shuffle(group.members);
    int size = static_cast<int>(group.members.size());
    if (!dice.one_in(3)) group.members.resize(dice.between((size + 1) / 2, size));
    program.groups.push_back(group);
  }
}

// Each rank works out every other's input, so counts shrink as groups grow.
uint64_t choose_count(Dice& dice, const Program& program, const Step& step, uint64_t ranks) {
  Kind kind = step.what.kind;
  bool whole_inputs = step.form != Step::Form::kCollective || kind == Kind::kAllReduce || kind == Kind::kReduce ||
                      kind == Kind::kBroadcast;
  uint64_t bytes = (dice.one_in(12) ? 6 << 20 : 128 << 10) / (ranks * ranks * (whole_inputs ? 1 : ranks));
  if (program.settings.block_size > 0) bytes = std::min(bytes, program.settings.block_size * 64 / ranks);
  uint64_t most = std::max<uint64_t>(bytes / size_of(step.what.type), 2);
  return dice.one_in(3) ? dice.between(most / 2, most) : dice.spread(0, most);
}

Step choose_step(Dice& dice, const Program& program, int round) {
  using enum Step::Form;
  Step step;
  step.form = dice.one_in(4) ? dice.pick({kBarrier, kHeld, kHeld, kShift, kShift}) : kCollective;
  do {
    step.group = dice.below(program.groups.size());
  } while (program.groups[step.group].round > round);
  size_t ranks = program.groups[step.group].members.size();

  Case& what = step.what;
  if (step.form == kCollective && !dice.one_in(4)) what.kind = kAllKinds[dice.below(kAllKinds.size())];
  // Among more ranks, only integers reduce to the same bits in any order.
  what.type = static_cast<DataType>(dice.below(ranks <= 8 ? kDataTypes : static_cast<int>(DataType::kFloat16)));
  what.op = static_cast<ReduceOp>(dice.one_in(2) ? 0 : dice.below(is_float(what.type) ? kReduceOps : 8));
  what.count = choose_count(dice, program, step, ranks);
  what.root = dice.below(ranks);
  what.in_place = dice.one_in(3);
  what.misalignment = dice.one_in(4) ? dice.below(8) : 0;
  what.priority = dice.one_in(2) ? 0 : dice.between(-2, 3);
  what.seed = dice.word();
  step.held_block = what.count / dice.between(1, 4) + 1;
  step.own_priorities = dice.one_in(4);
  return step;
}

Mishap& add_mishap(Dice& dice, Program& program, Mishap::Kind kind, Duration length) {
  int rank = dice.below(program.ranks());
  int round = dice.one_in(6) ? -1 : dice.below(program.rounds.size());
  Duration delay = dice.spread(program.weather.latency / 2, 10 * program.weather.latency + 500us);
  return program.mishaps.emplace_back(
      Mishap{kind, rank, kind >= kLate ? std::max(round, 0) : round, delay, length, dice.below(program.nics)});
}

// A job must outlive any number of these.
void add_passing_mishaps(Dice& dice, Program& program, int count) {
  for (; count > 0; --count) {
    Mishap::Kind kind = dice.pick({kReset, kReset, kReset, kReset, kStall, kStall, kNicDown, kHostDown, kStop, kLate});
    Mishap first = add_mishap(dice, program, kind, dice.spread(10ms, program.ranks() <= 16 ? 6s : 1s));
    // The next ones meet the recovery from the first.
    while (kind == kReset && dice.one_in(2)) {
      first.delay += dice.spread(program.weather.latency, 20 * program.weather.latency + 1ms);
      program.mishaps.push_back(first);
    }
  }
}

void add_dissent(Dice& dice, Program& program) {
  std::vector<Step>& round = program.rounds[dice.below(program.rounds.size())];
  Step& step = round[dice.below(round.size())];
  const std::vector<int>& members = program.groups[step.group].members;
  if (members.size() < 2) return;
  step.form = Step::Form::kCollective;
  step.what.kind = dice.pick({Kind::kAllReduce, Kind::kReduceScatter, Kind::kAllGather, Kind::kBroadcast, Kind::kReduce,
                              Kind::kGather, Kind::kScatter, Kind::kAllToAll});
  step.what.count = choose_count(dice, program, step, members.size());
  step.dissenter = members[dice.below(members.size())];
}

void add_lasting_mishap(Dice& dice, Program& program) {
  program.excused = {SENNIT_PEER_LOST};
  if (dice.one_in(6)) {
    program.excused.push_back(SENNIT_MISMATCH);
    return add_dissent(dice, program);
  }
  Mishap::Kind kind = dice.pick({kKill, kKill, kAbort, kLeave, kStall, kHostDown, kStop, kLate});
  if (kind == kAbort) program.excused.push_back(SENNIT_ABORTED);
  // The default limit on silence is a minute of heartbeats, which is too slow for more than a few programs.
  bool silent = kind == kStall || kind == kHostDown || kind == kStop;
  if (kind == kLate || (silent ? program.ranks() > 4 || !dice.one_in(8) : dice.one_in(4))) {
    program.settings.timeout = dice.spread(500ms, 3s);
    program.operations_time_out = kind == kLate;
    program.excused.push_back(SENNIT_TIMED_OUT);
  }
  bool ends = kind == kStop || kind == kLate;
  add_mishap(dice, program, kind, ends ? 2 * program.settings.silence_limit() + 1s : Mishap::kForEver);
}

void choose_mishaps(Dice& dice, Program& program) {
  if (dice.one_in(6)) return;
  if (dice.one_in(3)) {
    add_lasting_mishap(dice, program);
    add_passing_mishaps(dice, program, dice.between(0, 2));
    program.ranks_close_together = dice.one_in(2);
    return;
  }
  add_passing_mishaps(dice, program, dice.between(1, 4));
  if (program.nics > 1 && dice.one_in(4)) add_mishap(dice, program, kNicDown, Mishap::kForEver);
  program.ranks_close_together = !dice.one_in(5);
  if (!program.ranks_close_together) program.excused = {SENNIT_PEER_LOST};
}

std::string list_of(const std::vector<int>& numbers) {
  std::string list;
  for (int number : numbers) list += text(" {}", number);
  return list;
}

}  // namespace

Program random_program(uint64_t seed) {
  Dice dice(seed);
  Program program;
  program.seed = seed;
  choose_cluster(dice, program);
  bool large = program.ranks() > 16;
  program.rounds.resize(dice.between(1, large ? 2 : 4));
  choose_groups(dice, program);
  for (int round = 0; round < std::ssize(program.rounds); ++round) {
    for (int steps = dice.between(1, large ? 3 : 5); steps > 0; --steps) {
      program.rounds[round].push_back(choose_step(dice, program, round));
    }
  }
  choose_mishaps(dice, program);
  return program;
}

std::string describe(const Mishap& mishap) {
  constexpr std::array kNames = {"reset", "stall", "NIC down", "host down", "stop", "kill", "late", "abort", "leave"};
  return text("{} at rank {}, NIC {}, {:.6f} s into round {}, for {}", kNames[static_cast<size_t>(mishap.kind)],
              mishap.rank, mishap.nic, to_seconds(mishap.delay), mishap.round,
              mishap.length == Mishap::kForEver ? "ever" : text("{:.3f} s", to_seconds(mishap.length)));
}

std::string describe(const Program& program) {
  const Settings& settings = program.settings;
  std::string all = text("{} ranks on hosts{}, with {} NICs, {} streams on each and {}shared memory\n", program.ranks(),
                         list_of(program.hosts), program.nics, settings.tcp_streams,
                         settings.transport == TransportChoice::kAuto ? "" : "no ");
  all += text("latency {:.6f} s, window {}, algorithm {}, block size {}, silence limit {:.3f} s\n",
              to_seconds(program.weather.latency), program.weather.window,
              algorithm_setting(settings.algorithm, settings.radix), settings.block_size,
              to_seconds(settings.silence_limit()));
  for (size_t index = 1; index < program.groups.size(); ++index) {
    const GroupPlan& group = program.groups[index];
    all += text("group {}, from group {} in round {}:{}\n", index, group.parent, group.round, list_of(group.members));
  }
  for (const Mishap& mishap : program.mishaps) all += describe(mishap) + "\n";
  return all;
}

}  // namespace sennit::test::simulation
