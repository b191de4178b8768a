#include "bench/programs/program.h"

#include <sched.h>

#include <CLI/CLI.hpp>
#include <iostream>
#include <type_traits>

#include "base/error.h"
#include "base/settings.h"

namespace sennit::bench {
namespace {

void declare(CLI::App& app, const Flag& flag) {
  std::visit(
      [&]<class Value>(Value* into) {
        if constexpr (std::is_same_v<Value, bool>) {
          app.add_flag(flag.name, *into, flag.help);
        } else if constexpr (std::is_same_v<Value, int> || std::is_same_v<Value, std::string>) {
          app.add_option(flag.name, *into, flag.help);
        } else {
          app.add_option(flag.name, *into, flag.help)->transform(CLI::AsSizeValue(/*kb_is_1000=*/false));
        }
      },
      flag.into);
}

int launcher_number(const char* mpirun_name, const char* name) {
  const char* value = environment(mpirun_name);
  if (value == nullptr) value = environment(name);
  std::optional<int64_t> number = parse_integer(value != nullptr ? value : "");
  if (!number || *number < 0) fail(Fault::kInvalidArgument, "set {} to a number, or use `python3 -m bench`", name);
  return static_cast<int>(*number);
}

void bind_to_cpu(int rank) {
  cpu_set_t cpus;
  if (sched_getaffinity(0, sizeof cpus, &cpus) != 0) fail_system("read the allowed CPUs");
  int skip = rank % CPU_COUNT(&cpus);
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (CPU_ISSET(cpu, &cpus) && skip-- != 0) CPU_CLR(cpu, &cpus);
  }
  if (sched_setaffinity(0, sizeof cpus, &cpus) != 0) fail_system("bind to a CPU");
}

}  // namespace

int run_program(int argc, char** argv, const std::vector<Flag>& flags, const std::function<void(Place)>& body) {
  try {
    CLI::App app("One rank of a benchmark. docs/benchmarks.md describes it.");
    bool bind = false;
    declare(app, {"--bind", "tie rank r to the r-th allowed CPU", &bind});
    for (const Flag& flag : flags) declare(app, flag);
    CLI11_PARSE(app, argc, argv);

    Place place{launcher_number("OMPI_COMM_WORLD_RANK", "RANK"), launcher_number("OMPI_COMM_WORLD_SIZE", "WORLD_SIZE")};
    if (place.rank >= place.size) fail(Fault::kInvalidArgument, "RANK must be below WORLD_SIZE");
    if (bind) bind_to_cpu(place.rank);
    body(place);
    return 0;
  } catch (const std::exception& error) {
    std::cerr << text("{}: {}\n", argv[0], error.what());
    return 1;
  }
}

void print_result(Place place, const std::string& json) {
  if (place.rank == 0) std::cout << json + "\n" << std::flush;
}

}  // namespace sennit::bench
