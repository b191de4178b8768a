// Which processes are one job, and how they come to one standing.
#include "net/sharing/agreement.h"

#include <gtest/gtest.h>

#include <deque>
#include <random>
#include <set>

#include "base/settings.h"
#include "base/sharing_settings.h"
#include "net/sharing/identity.h"
#include "tests/support/effort.h"
#include "tests/support/fails_with.h"
#include "tests/support/variables.h"

namespace sennit::net::sharing {
namespace {

using namespace std::chrono_literals;
using test::Variables;

std::string job_of(Variables first, Variables second = {}) {
  second.merge(first);
  return identify_job(test::lookup_in(second));
}

TEST(SharingSettings, EachValueReachesItsField) {
  auto fields = [](const Variables& variables) {
    SharingSettings s = parse_sharing_settings(test::lookup_in(variables));
    return std::tuple(s.arbiter, s.directory, s.job, s.weight, s.steps);
  };
  EXPECT_EQ(fields({}), std::tuple(true, "", "", 1.0, 0U));
  EXPECT_EQ(fields({{"SENNIT_ARBITER", " "}, {"SENNIT_JOB", " "}, {"SENNIT_JOB_WEIGHT", ""}}), fields({}));
  EXPECT_EQ(fields({{"SENNIT_ARBITER", " Off"},
                    {"SENNIT_ARBITER_DIR", "/run/a b"},
                    {"SENNIT_JOB", "night run\n"},
                    {"SENNIT_JOB_WEIGHT", "2.5"},
                    {"SENNIT_JOB_STEPS", "5000000000"}}),
            std::tuple(false, "/run/a b", "night run", 2.5, 5'000'000'000U));
}

TEST(SharingSettings, ABadValueIsRefusedByName) {
  const std::map<std::string, std::vector<std::string>> bad = {{"SENNIT_ARBITER", {"fair"}},
                                                               {"SENNIT_ARBITER_DIR", {"jobs", "~/jobs"}},
                                                               {"SENNIT_JOB_WEIGHT", {"0", "-1", "nan", "1e9", "2x"}},
                                                               {"SENNIT_JOB_STEPS", {"0", "-5", "1.5", "many"}}};
  for (const auto& row : bad) {
    for (const std::string& value : row.second) {
      auto parse = [&] { parse_settings(test::lookup_in({{row.first, value}})); };
      EXPECT_TRUE(test::fails_with(parse, Fault::kInvalidArgument, {text("{}='{}'", row.first, value), "use "}));
    }
  }
}

TEST(Identity, ComesFromEachLauncherAndIsTheSameForItsRanks) {
  struct Launch {
    Variables job, other_job, other_rank;
  };
  const std::vector<Launch> launches = {
      {{{"TORCHELASTIC_RUN_ID", "none"}, {"MASTER_ADDR", "head"}, {"MASTER_PORT", "29500"}, {"RANK", "0"}},
       {{"MASTER_PORT", "29501"}},
       {{"RANK", "1"}, {"TORCHELASTIC_RESTART_COUNT", "1"}, {kRunName, "2"}}},
      {{{"TORCHELASTIC_RUN_ID", "none"}, {"MASTER_ADDR", "head"}, {"MASTER_PORT", "29500"}},
       {{"MASTER_ADDR", "another"}},
       {{"HOSTNAME", "worker-1"}, {"KUBERNETES_SERVICE_HOST", "10.96.0.1"}}},
      {{{"SLURM_JOB_ID", "41"}, {"SLURM_STEP_ID", "0"}}, {{"SLURM_STEP_ID", "1"}}, {{"SLURM_PROCID", "3"}}},
      {{{"SLURM_JOB_ID", "41"}, {"SLURM_STEP_ID", "0"}, {"MASTER_PORT", "1"}}, {{"MASTER_PORT", "2"}}, {}},
      {{{"PMIX_NAMESPACE", "7"}, {"MASTER_PORT", "1"}}, {{"PMIX_NAMESPACE", "8"}}, {{"PMIX_RANK", "1"}}},
      {{{"PMI_JOBID", "7"}}, {{"PMI_JOBID", "8"}}, {{"PMI_RANK", "1"}}},
      {{{"SENNIT_RENDEZVOUS", "a:1"}, {"MASTER_PORT", "1"}}, {{"SENNIT_RENDEZVOUS", "a:2"}}, {}},
      {{{"JAX_COORDINATOR_ADDRESS", "a:1"}}, {{"JAX_COORDINATOR_ADDRESS", "b:1"}}, {}},
      {{{kRunName, "1"}, {"SLURM_JOB_ID", "41"}}, {{kRunName, "2"}}, {}},
      {{{"SLURM_JOB_ID", "41"}}, {{"SLURM_JOB_ID", "42"}}, {}},
      {{{"PBS_JOBID", "1.a"}}, {{"PBS_JOBID", "2.a"}}, {}},
      {{{"LSB_JOBID", "1"}}, {{"LSB_JOBID", "2"}}, {}},
      {{{"KUBERNETES_SERVICE_HOST", "10.96.0.1"}, {"HOSTNAME", "a-0"}}, {{"HOSTNAME", "b-0"}}, {}},
      {{{"SENNIT_JOB", "mine"}, {"MASTER_PORT", "1"}}, {{"SENNIT_JOB", "yours"}}, {{"MASTER_PORT", "2"}}}};
  for (const auto& [job, other_job, other_rank] : launches) {
    EXPECT_NE(job_of(job), "");
    EXPECT_NE(job_of(job, other_job), job_of(job));
    EXPECT_EQ(job_of(job, other_rank), job_of(job));
  }
}

TEST(Identity, IsNotMadeOfWhatManyJobsHaveOrOfSecrets) {
  EXPECT_EQ(job_of({{"TORCHELASTIC_RUN_ID", "none"}, {"HOSTNAME", "a"}, {"RANK", "0"}, {"MASTER_PORT", ""}}), "");
  EXPECT_EQ(job_of({{"PMIX_NAMESPACE", "7"}, {"OMPI_MCA_orte_precondition_transports", "made-up"}}), "mpirun 7");
}

// Processes that tell their peers of every change, over links that delay.
class Job {
 public:
  struct Process {
    Agreement agreement;
    int32_t level = 0;
    uint64_t bytes = 0;
    bool alive = true;
    std::vector<size_t> peers{};
  };

  Job(size_t size, unsigned seed) : dice_(seed) {
    for (size_t i = 0; i < size; ++i) {
      processes.push_back({Agreement(100 + dice_() % 1000, 1 + dice_()), static_cast<int32_t>(i), 1 << 20});
    }
    // A ring stays whole when one process dies.
    for (size_t i = 0; i < size; ++i) processes[i].peers = {(i + 1) % size, (i + size - 1) % size};
  }

  void run(Duration span) {
    for (Time end = now_ + span; now_ < end; now_ += 10ms) {
      for (Process& one : processes) {
        if (dice_() % 10 == 0) change(one, [&] { one.agreement.propose(now_, one.level, one.bytes); });
      }
      for (size_t count = mail_.size(); count > 0; --count) {
        auto letter = mail_.front();
        mail_.pop_front();
        Process& to = processes[letter.first];
        dice_() % 4 == 0 ? mail_.push_back(letter) : change(to, [&] { to.agreement.hear(now_, letter.second); });
      }
    }
  }

  std::set<Standing> standings() const {
    std::set<Standing> all;
    for (const Process& one : processes) {
      if (one.alive) all.insert(one.agreement.verdict().standing());
    }
    return all;
  }

  std::vector<Process> processes;
  size_t letters = 0;

 private:
  void change(Process& one, const std::function<void()>& action) {
    Verdict before = one.agreement.verdict();
    if (one.alive) action();
    if (one.agreement.verdict().says_the_same(before)) return;
    for (size_t peer : one.peers) mail_.emplace_back(peer, one.agreement.verdict());
    letters += one.peers.size();
  }

  std::mt19937_64 dice_;
  Time now_ = Time() + 1h;
  std::deque<std::pair<size_t, Verdict>> mail_;
};

TEST(Agreement, ProcessesThatDifferInNameAndLevelComeToOneStandingAndKeepIt) {
  for (unsigned seed = 0; seed < (test::full_run() ? 500 : 20); ++seed) {
    Job job(2 + seed % 40, seed);
    uint64_t least_name = UINT64_MAX;
    for (auto& one : job.processes) least_name = std::min(least_name, one.agreement.verdict().job);
    job.run(2s);
    std::set<Standing> agreed = job.standings();
    ASSERT_EQ(agreed.size(), 1) << seed;
    EXPECT_EQ(agreed.begin()->job, least_name);

    job.letters = 0;
    for (int second = 0; second < 20; ++second) {
      for (auto& one : job.processes) one.bytes += 1 << 20;
      job.run(1s);
      ASSERT_EQ(job.standings(), agreed) << seed;
    }
    EXPECT_LE(job.letters, 11 * 2 * job.processes.size()) << "one for each link in two seconds";
  }
}

TEST(Agreement, TheProcessThatSendsMostSpeaksUntilItDies) {
  for (unsigned seed = 0; seed < (test::full_run() ? 200 : 10); ++seed) {
    Job job(8, seed);
    auto expect_level = [&](int32_t level) {
      ASSERT_EQ(job.standings().size(), 1) << seed;
      EXPECT_EQ(job.standings().begin()->level, level) << seed;
    };
    job.run(1s);
    job.processes[3].bytes <<= 10;
    job.processes[5].bytes <<= 5;
    job.run(2s);
    expect_level(3);
    job.processes[3].level = 700;
    job.run(2s);
    expect_level(700);
    job.processes[3].alive = false;
    job.run(Agreement::kLife + 5s);
    expect_level(5);
  }
}

}  // namespace
}  // namespace sennit::net::sharing
