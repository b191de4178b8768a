#include <gtest/gtest.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <set>

#include "net/bootstrap/place.h"
#include "net/bootstrap/rendezvous.h"
#include "tests/support/fails_with.h"
#include "tests/support/variables.h"

namespace sennit::net {
namespace {

using bootstrap::Place;
using test::Variables;

Launch launch_with(const Variables& variables) {
  auto lookup = test::lookup_in(variables);
  return launch_from_environment(parse_settings(lookup), lookup);
}

Variables changed(const Variables& base, Variables changes) {
  changes.insert(base.begin(), base.end());
  return changes;
}

Place place_of(const Variables& variables) { return Place::parse(launch_with(variables).rendezvous, "test"); }

testing::AssertionResult refused(const Variables& variables, std::initializer_list<std::string_view> phrases) {
  return test::fails_with([&] { launch_with(variables); }, Fault::kInvalidArgument, phrases);
}

const Variables kPlain = {
    {"RANK", "5"}, {"WORLD_SIZE", "8"}, {"LOCAL_RANK", "1"}, {"MASTER_ADDR", "head"}, {"MASTER_PORT", "29500"}};
const Variables kTorchrun = changed(kPlain, {{"TORCHELASTIC_RUN_ID", "none"}, {"LOCAL_WORLD_SIZE", "4"}});
const Variables kMpirun = {{"OMPI_COMM_WORLD_RANK", "3"},
                           {"OMPI_COMM_WORLD_SIZE", "4"},
                           {"OMPI_COMM_WORLD_LOCAL_RANK", "1"},
                           {"OMPI_COMM_WORLD_LOCAL_SIZE", "2"},
                           {"PMIX_NAMESPACE", "77"}};
const Variables kSrun = {{"SLURM_PROCID", "2"},   {"SLURM_STEP_NUM_TASKS", "6"}, {"SLURM_LOCALID", "2"},
                         {"SLURM_JOB_ID", "900"}, {"SLURM_STEP_ID", "0"},        {"SLURM_STEP_NODELIST", "n[1-2]"}};

TEST(Launch, WithoutALauncherIsOneRank) {
  EXPECT_EQ(launch_with({}).size, 1);
  EXPECT_EQ(launch_with({{"RANK", "0"}, {"WORLD_SIZE", "1"}}).size, 1);
  EXPECT_EQ(launch_with({{"SLURM_PROCID", "0"}, {"SLURM_NTASKS", "8"}, {"SLURM_JOB_ID", "1"}}).size, 1);
}

TEST(Launch, PlainVariablesNameTheExactPort) {
  Launch launch = launch_with(kPlain);
  EXPECT_EQ(std::tuple(launch.rank, launch.size, launch.local_rank), std::tuple(5, 8, 1));
  EXPECT_EQ(launch.rendezvous, "head:29500");
  EXPECT_TRUE(launch.alternatives.empty());
  EXPECT_EQ(launch_with(changed(kPlain, {{"MASTER_ADDR", "fd00::7"}})).rendezvous, "[fd00::7]:29500");
  EXPECT_EQ(launch_with(changed(kPlain, {{"MASTER_ADDR", "[fd00::7]"}})).rendezvous, "[fd00::7]:29500");
}

TEST(Launch, TorchrunLeavesMasterPortToPyTorch) {
  Launch launch = launch_with(kTorchrun);
  ASSERT_FALSE(launch.alternatives.empty());
  launch.alternatives.push_back(launch.rendezvous);
  for (const std::string& place : launch.alternatives) {
    EXPECT_EQ(Place::parse(place, "test").host, "head");
    EXPECT_LT(Place::parse(place, "test").port, 29400);
  }
  EXPECT_NE(launch_with(changed(kTorchrun, {{"MASTER_PORT", "29501"}})).job, launch.job);
  EXPECT_EQ(place_of(changed(kTorchrun, {{"LOCAL_WORLD_SIZE", "8"}})).host, "127.0.0.1");
}

TEST(Launch, NodesWithDifferentRestartCountsMeet) {
  Launch veteran = launch_with(changed(kTorchrun, {{"TORCHELASTIC_RESTART_COUNT", "2"}}));
  Launch newcomer = launch_with(changed(kTorchrun, {{"TORCHELASTIC_RESTART_COUNT", "0"}}));
  EXPECT_EQ(veteran.job, newcomer.job);
  EXPECT_EQ(veteran.rendezvous, newcomer.rendezvous);
}

TEST(Launch, DerivedPortsStayInThePortRange) {
  Launch launch = launch_with(changed(kTorchrun, {{"SENNIT_PORT_RANGE", "65533-65535"}}));
  std::set<std::string> places(launch.alternatives.begin(), launch.alternatives.end());
  places.insert(launch.rendezvous);
  EXPECT_EQ(places, (std::set<std::string>{"head:65533", "head:65534", "head:65535"}));
}

TEST(Launch, TheRendezvousCanAlwaysHaveTheLastPortOfTheRange) {
  for (int master_port = 29500; master_port < 29520; ++master_port) {
    Launch launch = launch_with(
        changed(kTorchrun, {{"SENNIT_PORT_RANGE", "40000-40099"}, {"MASTER_PORT", std::to_string(master_port)}}));
    std::multiset<std::string> places(launch.alternatives.begin(), launch.alternatives.end());
    places.insert(launch.rendezvous);
    EXPECT_EQ(places.count("head:40099"), 1U);
  }
}

TEST(Launch, OpenMpiUsesTheHostOfMpirun) {
  std::string uri = "76.0;tcp://127.0.0.1,10.1.0.1,172.17.0.1:4000;tcp6://[fd00::1]:4001";
  Variables remote = changed(kMpirun, {{"OMPI_MCA_orte_hnp_uri", uri}, {"OMPI_MCA_orte_local_daemon_uri", "76.1;x"}});
  Launch launch = launch_with(remote);
  EXPECT_EQ(std::tuple(launch.rank, launch.size, launch.local_rank), std::tuple(3, 4, 1));
  EXPECT_EQ(place_of(remote).host, "10.1.0.1");
  EXPECT_TRUE(launch.alternatives.at(0).starts_with("172.17.0.1:"));
  EXPECT_TRUE(launch.alternatives.at(1).starts_with("[fd00::1]:"));
  EXPECT_TRUE(refused(changed(remote, {{"OMPI_COMM_WORLD_RANK", "0"}}), {"MASTER_ADDR", "SENNIT_RENDEZVOUS"}));
  EXPECT_EQ(place_of(changed(kMpirun, {{"PMIX_NAMESPACE", "prterun-gpu-07-4242@1"}})).host, "gpu-07");
  EXPECT_EQ(place_of(changed(kMpirun, {{"OMPI_COMM_WORLD_LOCAL_SIZE", "4"}})).host, "127.0.0.1");
  EXPECT_EQ(place_of(changed(kMpirun, {{"MASTER_ADDR", "head"}})).host, "head");
}

TEST(Launch, HydraJobsOnOneHostDifferByTheirProxy) {
  std::array<int, 2> pair{};
  ASSERT_EQ(socketpair(AF_UNIX, SOCK_STREAM, 0, pair.data()), 0);
  Variables hydra = {{"PMI_RANK", "1"}, {"PMI_SIZE", "2"}, {"MPI_LOCALNRANKS", "2"}, {"MPI_LOCALRANKID", "1"}};
  Launch launch = launch_with(changed(hydra, {{"PMI_FD", std::to_string(pair[0])}}));
  for (int end : pair) close(end);
  EXPECT_EQ(std::tuple(launch.rank, launch.size, launch.local_rank), std::tuple(1, 2, 1));
  EXPECT_TRUE(launch.rendezvous.starts_with("127.0.0.1:"));
  EXPECT_NE(launch.job.find(std::to_string(getpid())), std::string::npos);
  EXPECT_TRUE(refused(changed(hydra, {{"MPI_LOCALNRANKS", "1"}}), {"SENNIT_RENDEZVOUS"}));
}

TEST(Launch, SrunUsesTheFirstHostOfTheStep) {
  for (const auto& [list, first] : Variables{{"solo", "solo"},
                                             {"a,b", "a"},
                                             {"n[007-010,020],m1", "n007"},
                                             {"n[3,5]", "n3"},
                                             {"login,n[1-2]", "login"},
                                             {"r[2-3]n[01-16]-ib", "r2n01-ib"}}) {
    EXPECT_EQ(place_of(changed(kSrun, {{"SLURM_STEP_NODELIST", list}})).host, first);
  }
  for (const char* list : {"n[1-2", "n[]", "n["}) {
    EXPECT_TRUE(refused(changed(kSrun, {{"SLURM_STEP_NODELIST", list}}), {"SLURM_STEP_NODELIST", list}));
  }
  EXPECT_NE(place_of(changed(kSrun, {{"SLURM_STEP_ID", "1"}})).port, place_of(kSrun).port);
  EXPECT_EQ(place_of(changed(kSrun, {{"SLURM_PROCID", "0"}})).port, place_of(kSrun).port);
}

TEST(Launch, TheInnermostLauncherCounts) {
  EXPECT_EQ(launch_with(changed(kSrun, kTorchrun)).rank, 5);
  EXPECT_EQ(launch_with(changed(kSrun, changed(kMpirun, {{"MASTER_ADDR", "head"}}))).rank, 3);
  EXPECT_EQ(launch_with(changed(kSrun, {{"WORLD_SIZE", "6"}})).rank, 2);
  Launch pmi = launch_with(changed(kSrun, {{"PMI_RANK", "2"}, {"PMI_SIZE", "6"}}));
  EXPECT_EQ(pmi.local_rank, 2);
  EXPECT_TRUE(pmi.rendezvous.starts_with("n1:"));
}

TEST(Launch, TheSettingOverridesEveryLauncher) {
  for (const Variables& launcher : {kPlain, kTorchrun, kMpirun, kSrun}) {
    Launch launch = launch_with(changed(launcher, {{"SENNIT_RENDEZVOUS", "[::1]:7"}}));
    EXPECT_EQ(launch.rendezvous, "[::1]:7");
    EXPECT_TRUE(launch.alternatives.empty());
  }
}

TEST(Launch, NamesBadValues) {
  const std::multimap<std::string, std::string> bad = {{"RANK", "8"},
                                                       {"RANK", "-1"},
                                                       {"RANK", "1x"},
                                                       {"WORLD_SIZE", "0"},
                                                       {"WORLD_SIZE", "99999999999"},
                                                       {"LOCAL_RANK", "a"},
                                                       {"MASTER_PORT", "0"},
                                                       {"MASTER_PORT", "65536"},
                                                       {"MASTER_ADDR", "head:29500"},
                                                       {"MASTER_ADDR", "a b"},
                                                       {"SENNIT_RENDEZVOUS", "head"},
                                                       {"SENNIT_RENDEZVOUS", ":5"},
                                                       {"SENNIT_RENDEZVOUS", "::1:500"},
                                                       {"SENNIT_RENDEZVOUS", "h:70000"}};
  for (const auto& [name, value] : bad) EXPECT_TRUE(refused(changed(kPlain, {{name, value}}), {name, value}));
}

TEST(Launch, NamesMissingVariables) {
  for (const char* name : {"RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT"}) {
    EXPECT_TRUE(refused(changed(kPlain, {{name, ""}}), {name}));
  }
}

TEST(Launch, TheLocalPlaceComesFromTheInnermostLauncherThatKnowsIt) {
  auto place = [](const Variables& variables) { return local_place(test::lookup_in(variables)); };
  Variables srun = changed(kSrun, {{"SLURM_STEP_TASKS_PER_NODE", "4(x2),3"}, {"SLURM_NODEID", "1"}});
  EXPECT_EQ(place(kTorchrun), (LocalPlace{1, 4}));
  EXPECT_EQ(place(changed(srun, kMpirun)), (LocalPlace{1, 2}));
  EXPECT_EQ(place(srun), (LocalPlace{2, 4}));
  EXPECT_EQ(place(changed(srun, {{"SLURM_NODEID", "2"}})), (LocalPlace{2, 3}));
  EXPECT_EQ(place(changed(srun, {{"RANK", "2"}})), (LocalPlace{2, 4})) << "a script that copies srun's rank";
  for (const Variables& unknown :
       {Variables{}, kPlain, changed(srun, kPlain), changed(srun, {{"SLURM_NODEID", "3"}}),
        changed(kTorchrun, {{"LOCAL_RANK", "4"}}), changed(kTorchrun, {{"LOCAL_WORLD_SIZE", "many"}})}) {
    EXPECT_EQ(place(unknown), LocalPlace{});
  }
}

}  // namespace
}  // namespace sennit::net
