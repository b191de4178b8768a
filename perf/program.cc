#include "perf/program.h"

#include <cstdio>
#include <optional>

#include "perf/benchmark.h"
#include "perf/launcher.h"

namespace sennit::perf {
namespace {

OwnedGroup join_launched_job() {
  sennit_group* group = nullptr;
  check(sennit_init_from_environment(&group));
  return OwnedGroup(group);
}

// `refusal` is what was wrong with this process's flags. It still joins the others, to tell them.
Exit run_process(Options options, const std::optional<Failure>& refusal, const Join& join) {
  Job job(join());
  try {
    job.agree([&] {
      if (refusal) throw Failure(*refusal);
    });
    return Benchmark(std::move(options), job).run();
  } catch (const AgreedFailure& failure) {
    if (!refusal) complain(job.processes() > 1 ? text("rank {}: {}", job.process(), failure.what()) : failure.what());
    // A launcher may end the job at the first bad status, so nobody leaves before all have spoken.
    (void)sennit_barrier(job.world(), 0, nullptr);
    return failure.status();
  }
}

int run_job(Collective collective, std::span<char*> arguments) {
  Options options;
  std::optional<Failure> refusal;
  try {
    options = read_options(collective, arguments);
  } catch (const Failure& failure) {
    complain(failure.what());
    refusal = failure;
  }
  if (options.help) return std::fputs(usage(options).c_str(), stdout) < 0 ? static_cast<int>(Exit::kInternal) : 0;
  auto run = [&](int process, const Join& join) {
    settle_options(options, options.via ? *options.via : default_via(options));
    separate_if_sharing_gpus(options, process);
    return static_cast<int>(run_process(options, refusal, join));
  };
  return options.local_ranks > 0 ? launch_local(options.local_ranks, run) : run(0, join_launched_job);
}

}  // namespace
}  // namespace sennit::perf

int sennit_perf_main(const char* name, int argc, char** argv) {
  namespace perf = sennit::perf;
  try {
    return perf::run_job(perf::collective_named(name), {argv, static_cast<size_t>(argc)});
  } catch (...) {
    perf::Failure failure = perf::current_failure();
    perf::complain(failure.what());
    return static_cast<int>(failure.status());
  }
}
