// Checked all-reduces of random sizes, one after another until rank 0's standard input ends. Rank 0 prints when each
// ends. Every round has values of its own and exact sums, so a block that is lost, stale or added twice is an error.
#include <poll.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <random>
#include <thread>

#include "base/clock.h"
#include "bench/programs/program.h"
#include "bench/programs/sennit_group.h"

namespace sennit::bench {
namespace {

// With more, a sum could pass 2^24 and be rounded.
constexpr int kMostRanks = 16;

struct Options {
  int seed = 0;
  uint64_t largest = uint64_t{4} << 20U;
  int rest_us = 0;
};

// From 1 to 2^16, times the weight. Rank r has the weight r + 1.
float value_at(uint32_t salt, uint64_t index, int weight) {
  uint32_t mixed = (static_cast<uint32_t>(index) ^ salt) * 0x9E3779B1U;
  mixed = (mixed ^ (mixed >> 15U)) * 0x85EBCA6BU;
  return static_cast<float>(static_cast<int>((mixed >> 16U) + 1) * weight);
}

bool input_has_ended() {
  pollfd input{STDIN_FILENO, POLLIN, 0};
  return poll(&input, 1, 0) > 0;
}

void check(const float* sums, uint64_t count, uint32_t salt, Place place, uint64_t round) {
  int weight = place.size * (place.size + 1) / 2;
  for (uint64_t i = 0; i < count; ++i) {
    if (sums[i] == value_at(salt, i, weight)) continue;
    fail(Fault::kInternal, "WRONG sum on rank {} in round {}: element {} of {} is {}, not {}", place.rank, round, i,
         count, sums[i], value_at(salt, i, weight));
  }
}

void run_rounds(Place place, const Options& options) {
  uint64_t most = options.largest / sizeof(float);
  if (most == 0) fail(Fault::kInvalidArgument, "--largest must be at least 4");
  if (place.size > kMostRanks) fail(Fault::kInvalidArgument, "sums are exact for at most {} ranks", kMostRanks);
  std::vector<float> input(most + 1);
  std::vector<float> output(most + 1);
  std::mt19937 random(options.seed);
  std::uniform_real_distribution<double> exponent(0, std::log2(most));
  SennitGroup group;
  for (uint64_t round = 0;; ++round) {
    uint64_t count = std::min<uint64_t>(std::llround(std::exp2(exponent(random))), most);
    auto salt = static_cast<uint32_t>(random());
    float* sums = random() % 2 == 0 ? input.data() : output.data();
    for (uint64_t i = 0; i < count; ++i) input[i] = value_at(salt, i, place.rank + 1);
    // One further element tells all ranks to stop.
    input[count] = place.rank == 0 && input_has_ended() ? 1 : 0;
    group.sum(input.data(), sums, count + 1);
    double ended = to_seconds(Clock::now().time_since_epoch());
    check(sums, count, salt, place, round);
    if (sums[count] != 0 && sums[count] != 1) fail(Fault::kInternal, "WRONG last element in round {}", round);
    print_result(place, text(R"({{"ended": {:.6f}, "bytes": {}}})", ended, count * sizeof(float)));
    if (sums[count] == 1) return;
    std::this_thread::sleep_for(std::chrono::microseconds(options.rest_us));
  }
}

}  // namespace
}  // namespace sennit::bench

int main(int argc, char** argv) {
  using namespace sennit::bench;
  Options options;
  return run_program(argc, argv,
                     {{"--seed", "of the sizes and values; the same on all ranks", &options.seed},
                      {"--largest", "bytes; sizes are spread evenly over the powers of two below", &options.largest},
                      {"--rest-us", "the pause after each round", &options.rest_us}},
                     [&](Place place) { run_rounds(place, options); });
}
