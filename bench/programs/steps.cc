#include "bench/programs/steps.h"

#include <algorithm>
#include <iostream>
#include <thread>

#include "base/clock.h"
#include "base/error.h"

namespace sennit::bench {
namespace {

// Checking all of a step's sums would give a job that never computes a pause, so each step checks the next few.
constexpr uint64_t kCheckedPerStep = 4096;

struct Options {
  uint64_t bytes = uint64_t{1} << 20U;
  int compute_us = 0;
  int steps = 0;
  int milliseconds = 0;
};

Time await_start() {
  std::cout << "ready\n" << std::flush;
  double seconds = 0;
  if (!(std::cin >> seconds)) fail(Fault::kInvalidArgument, "no time to start came; use `python3 -m bench.sharing`");
  return Time(from_seconds(seconds));
}

std::vector<double> take_steps(Place place, const Options& options, Contender& contender) {
  Buffer input(options.bytes);
  Buffer output(options.bytes);
  input.fill(input_weight(place.rank));
  // The last element tells all ranks that the time is over for one of them.
  uint64_t last = input.count() - 1;
  contender.run(input.data(), output.data(), 1);
  output.check_and_clear(0, 1, sum_weight(place.size));

  Time start = await_start();
  Time over = options.milliseconds > 0 ? start + std::chrono::milliseconds(options.milliseconds) : Time::max();
  std::this_thread::sleep_until(start);
  std::vector<double> ends;
  uint64_t checked = 0;
  for (Time ended = start;;) {
    if (options.compute_us > 0) std::this_thread::sleep_until(ended + std::chrono::microseconds(options.compute_us));
    input.data()[last] = ended > over || std::ssize(ends) + 1 == options.steps ? 1 : 0;
    contender.run(input.data(), output.data(), input.count());
    ended = Clock::now();
    ends.push_back(to_seconds(ended - start));
    if (output.data()[last] != 0) break;
    uint64_t length = std::min(kCheckedPerStep, last - checked);
    output.check_and_clear(checked, length, sum_weight(place.size));
    checked = (checked + length) % last;
  }
  output.check_and_clear(0, last, sum_weight(place.size));
  return ends;
}

void run_job(Place place, const Options& options, const Connect& connect) {
  if (options.bytes < 8 || options.bytes % sizeof(float) != 0) {
    fail(Fault::kInvalidArgument, "--bytes must be a multiple of 4, and at least 8");
  }
  if (options.steps < 1 && options.milliseconds < 1) fail(Fault::kInvalidArgument, "give --steps or --milliseconds");
  std::unique_ptr<Contender> contender = connect(place);
  std::string list;
  for (double end : take_steps(place, options, *contender)) list += text("{}{:.6f}", list.empty() ? "" : ", ", end);
  print_result(place, text(R"({{"ends": [{}]}})", list));
}

}  // namespace

int run_steps(int argc, char** argv, std::vector<Flag> flags, const Connect& connect) {
  Options options;
  flags.insert(flags.end(), {{"--bytes", "of floats that each step sums (1M)", &options.bytes},
                             {"--compute-us", "the sleep that begins each step (0)", &options.compute_us},
                             {"--steps", "end after so many", &options.steps},
                             {"--milliseconds", "or one step after so long", &options.milliseconds}});
  return run_program(argc, argv, flags, [&](Place place) { run_job(place, options, connect); });
}

}  // namespace sennit::bench
