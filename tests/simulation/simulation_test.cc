#include <gmock/gmock.h>

#include <cerrno>
#include <cstdlib>
#include <set>

#include "base/text.h"
#include "tests/simulation/job.h"
#include "tests/simulation/last_words.h"
#include "tests/support/effort.h"

namespace sennit::test::simulation {
namespace {

using testing::Contains;
using testing::HasSubstr;
using testing::IsEmpty;

std::string how_to_repeat(uint64_t seed) {
  return text("seed {0} failed; to run it alone: TEST_SEED={0} {1} --gtest_filter='*.OneSeed'\n", seed,
              program_invocation_name);
}

Outcome outcome_of(const Program& program, bool narrate = false) {
  set_last_words(how_to_repeat(program.seed));
  Outcome outcome = simulate(program, narrate);
  set_last_words("");
  return outcome;
}

Outcome checked_outcome_of(const Program& program, bool narrate = false) {
  Outcome outcome = outcome_of(program, narrate);
  if (!outcome.complaints.empty()) {
    ADD_FAILURE() << how_to_repeat(program.seed) << describe(program) << outcome.complaints.front();
  }
  return outcome;
}

// Nothing if the variable is unset.
std::optional<uint64_t> seed_in(const char* variable) {
  const char* value = std::getenv(variable);
  if (value == nullptr) return std::nullopt;
  std::optional<int64_t> seed = parse_integer(value);
  if (!seed || *seed < 0) throw std::invalid_argument(text("{}={} is no seed; use a number from 0", variable, value));
  return *seed;
}

// How many programs went each way.
struct Tally {
  void add(const Program& program, const Outcome& outcome) {
    results += outcome.results_checked;
    snapshots += outcome.snapshots_read;
    succeeded += outcome.errors.empty() ? 1 : 0;
    recovered += outcome.errors.empty() && outcome.met_mishap ? 1 : 0;
    met_mishap += outcome.met_mishap ? 1 : 0;
    reordered += outcome.reordered ? 1 : 0;
    of_64_ranks += program.ranks() == 64 ? 1 : 0;
    for (const auto& [status, calls] : outcome.errors) ++failed_with[status];
  }

  int results = 0;
  int snapshots = 0;
  int succeeded = 0;
  int recovered = 0;
  int met_mishap = 0;
  int reordered = 0;
  int of_64_ranks = 0;
  std::map<sennit_status, int> failed_with;
};

TEST(Simulation, RandomProgramsEndWithRightResultsOrAClearError) {
  const int programs = full_run() ? 10'000 : 500;
  uint64_t first = seed_in("TEST_FIRST_SEED").value_or(0);
  Tally tally;
  for (uint64_t seed = first; seed < first + programs; ++seed) {
    Program program = random_program(seed);
    tally.add(program, checked_outcome_of(program));
  }
  std::cout << text(
      "{} programs, {} of 64 ranks; {} results checked\n{} met a mishap, and {} had packets overtake\n"
      "{} succeeded, {} of them after a mishap\n{} lost a peer, {} timed out, {} disagreed and {} were aborted\n",
      programs, tally.of_64_ranks, tally.results, tally.met_mishap, tally.reordered, tally.succeeded, tally.recovered,
      tally.failed_with[SENNIT_PEER_LOST], tally.failed_with[SENNIT_TIMED_OUT], tally.failed_with[SENNIT_MISMATCH],
      tally.failed_with[SENNIT_ABORTED]);

  EXPECT_GE(tally.results, programs * 10);
  EXPECT_GE(tally.snapshots, programs);
  EXPECT_GE(tally.succeeded, programs * 6 / 10);
  EXPECT_GE(tally.met_mishap, programs * 6 / 10);
  EXPECT_GE(tally.recovered, programs * 4 / 10);
  EXPECT_GE(tally.reordered, programs / 10);
  EXPECT_GE(tally.of_64_ranks, programs / 500);
  EXPECT_GE(tally.failed_with[SENNIT_PEER_LOST], programs / 10);
  for (sennit_status status : {SENNIT_TIMED_OUT, SENNIT_MISMATCH, SENNIT_ABORTED}) {
    EXPECT_GE(tally.failed_with[status], programs / 100) << "status " << status;
  }
}

TEST(Simulation, OneSeed) {
  std::optional<uint64_t> seed = seed_in("TEST_SEED");
  if (!seed) GTEST_SKIP() << "set TEST_SEED to run one program, with its calls and the engine's log printed";
  Program program = random_program(*seed);
  std::cerr << describe(program);
  std::cerr << text("digest {:016x}\n", checked_outcome_of(program, true).digest);
}

// The second runs come in the opposite order, so that nothing left by the run before can count.
TEST(Simulation, TheSameSeedGivesTheSameRun) {
  const size_t programs = full_run() ? 300 : 40;
  std::vector<Outcome> outcomes;
  std::set<uint64_t> digests;
  for (uint64_t seed = 0; seed < programs; ++seed) {
    digests.insert(outcomes.emplace_back(outcome_of(random_program(seed))).digest);
  }
  EXPECT_EQ(digests.size(), programs);
  for (uint64_t seed = programs; seed-- > 0;) {
    EXPECT_TRUE(outcome_of(random_program(seed)) == outcomes[seed]) << "seed " << seed;
  }
}

Program two_ranks_with(const std::vector<Step>& steps) {
  Program program;
  program.seed = 77;
  program.hosts = {0, 1};
  program.weather = {std::chrono::microseconds(50), 64 << 10};
  program.groups = {{.members = {0, 1}}};
  program.rounds = {steps};
  return program;
}

TEST(Simulation, AnErrorWithNoExcuseIsAFailure) {
  Program program = two_ranks_with({{.dissenter = 1}});
  EXPECT_THAT(outcome_of(program).complaints, Contains(HasSubstr("no excuse: ranks disagree")));
  program.excused = {SENNIT_MISMATCH};
  EXPECT_THAT(outcome_of(program).complaints, IsEmpty());
}

TEST(SimulationDeathTest, ADeadlockPrintsWhoWaitsAndTheSeed) {
  Program program = two_ranks_with({{.form = Step::Form::kBarrier}});
  program.mishaps = {{.kind = Mishap::Kind::kLate, .rank = 1, .length = std::chrono::hours(1)}};
  EXPECT_DEATH(outcome_of(program), "deadlock.*rank 0 waits for barrier.*TEST_SEED=77 ");
}

}  // namespace
}  // namespace sennit::test::simulation
