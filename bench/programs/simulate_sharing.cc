// Prints a line of JSON for each order of jobs that it simulates. docs/sharing-benchmarks.md describes the simulation.
#include "base/error.h"
#include "bench/programs/program.h"
#include "bench/sharing/simulation/studies.h"
#include "bench/sharing/simulation/traces.h"
#include "net/sharing/outlook.h"

namespace sennit::bench {
namespace {

struct Options {
  int seed = 0;
  int cases = 0;
  simulation::Load load;
  int load_percent = 200;
};

void simulate(Place place, Options options) {
  if (options.cases > 0) {
    for (const auto& [order, ratio] : simulation::compare_on_one_link(options.seed, options.cases)) {
      print_result(place, text(R"({{"order": "{}", "ratio": {:.6f}}})", order, ratio));
    }
    return;
  }
  if (options.load.hosts < 1 || options.load.jobs < 1 || options.load_percent < 1) {
    fail(Fault::kInvalidArgument, "--hosts, --jobs and --load must be at least 1");
  }
  options.load.jobs_per_host = options.load_percent / 100.0;
  auto jobs = simulation::cluster_trace(options.seed, options.load);
  for (const auto& [order, completion, slowdown, worst] :
       simulation::compare_on_cluster(jobs, net::sharing::kLeastShare)) {
    print_result(place, text(R"({{"order": "{}", "completion": {:.4f}, "slowdown": {:.4f}, "worst": {:.4f}}})", order,
                             completion, slowdown, worst));
  }
}

}  // namespace
}  // namespace sennit::bench

int main(int argc, char** argv) {
  using namespace sennit::bench;
  Options options;
  return run_program(argc, argv,
                     {{"--seed", "of the jobs (0)", &options.seed},
                      {"--cases", "in place of a cluster: so many sets of four jobs on one link", &options.cases},
                      {"--hosts", "of the cluster (1000)", &options.load.hosts},
                      {"--jobs", "that arrive (2000)", &options.load.jobs},
                      {"--load", "jobs for 100 hosts' links, if none slowed another (200)", &options.load_percent}},
                     [&](Place place) { simulate(place, options); });
}
