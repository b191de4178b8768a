// Times all-reduces in several builds of the library, finely enough to tell them apart by a fraction of a percent.
// All are loaded into each rank and take turns of about 200 µs, so the machine's moods strike them alike.
#include <algorithm>
#include <cstdlib>
#include <memory>
#include <numeric>
#include <random>

#include "base/clock.h"
#include "base/error.h"
#include "base/split.h"
#include "bench/programs/buffer.h"
#include "bench/programs/program.h"
#include "perf/via/shared_library.h"
#include "sennit.h"

namespace sennit::bench {
namespace {

constexpr double kTurnSeconds = 200e-6;

// A group in one build. Its buffers stay in the cache, where a build's own instructions weigh most.
class Duellist {
 public:
  explicit Duellist(const std::string& file) : library_(perf::open_first({file})) {
    if (library_.handle == nullptr) fail(Fault::kInvalidArgument, "{}; run `make bench-programs`", library_.error);
    all_reduce_ = find<decltype(sennit_all_reduce)>("sennit_all_reduce");
    sennit_group* group = nullptr;
    require(find<decltype(sennit_init_from_environment)>("sennit_init_from_environment")(&group));
    group_ = {group, find<decltype(sennit_group_destroy)>("sennit_group_destroy")};
  }

  // Seconds per operation. A first one, not timed, brings the ranks together.
  double take_turn(const Buffer& input, Buffer& output, int operations) {
    sum(input.data(), output.data(), input.count());
    Time start = Clock::now();
    for (int i = 0; i < operations; ++i) sum(input.data(), output.data(), input.count());
    return to_seconds(Clock::now() - start) / operations;
  }

  void sum(const float* input, float* output, uint64_t count) {
    require(all_reduce_(group_.get(), input, output, count, SENNIT_FLOAT32, SENNIT_SUM, 0, nullptr));
  }

 private:
  template <class Function>
  Function* find(const char* name) const {
    void* symbol = dlsym(library_.handle, name);
    if (symbol == nullptr) fail(Fault::kInvalidArgument, "a library has no {}; give builds of sennit", name);
    return reinterpret_cast<Function*>(symbol);
  }

  void require(sennit_status status) const {
    if (status == SENNIT_OK) return;
    throw Error(static_cast<Fault>(status), find<decltype(sennit_last_error)>("sennit_last_error")());
  }

  perf::SharedLibrary library_;
  decltype(&sennit_all_reduce) all_reduce_ = nullptr;
  std::unique_ptr<sennit_group, decltype(&sennit_group_destroy)> group_{nullptr, nullptr};
};

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

// The same on all ranks.
int operations_per_turn(Place place, Duellist& duellist, const Buffer& input, Buffer& output) {
  std::vector<double> times(51);
  for (double& time : times) time = duellist.take_turn(input, output, 8);
  auto operations = static_cast<float>(place.rank == 0 ? kTurnSeconds / median(times) : 0);
  duellist.sum(&operations, &operations, 1);
  return std::max(static_cast<int>(operations), 2);
}

void duel(Place place, std::vector<Duellist>& duellists, uint64_t bytes, int untimed_turns, int turns) {
  if (bytes == 0 || bytes % sizeof(float) != 0) fail(Fault::kInvalidArgument, "a size must be a multiple of 4");
  Buffer input(bytes);
  Buffer output(bytes);
  input.fill(input_weight(place.rank));
  int operations = operations_per_turn(place, duellists.front(), input, output);
  std::vector<std::vector<double>> times(duellists.size());
  std::vector<size_t> order(duellists.size());
  std::iota(order.begin(), order.end(), 0);
  std::mt19937 random(bytes);
  for (int turn = -untimed_turns; turn < turns; ++turn) {
    std::ranges::shuffle(order, random);
    for (size_t one : order) {
      double time = duellists[one].take_turn(input, output, operations);
      if (turn >= 0) times[one].push_back(time);
      output.check_and_clear(0, output.count(), sum_weight(place.size));
    }
  }
  for (size_t one = 0; one < duellists.size(); ++one) {
    std::vector<double> ratios(turns);
    std::ranges::transform(times[one], times.front(), ratios.begin(), std::divides());
    print_result(place, text(R"({{"library": {}, "bytes": {}, "us": {:.5f}, "over_first": {:.6f}}})", one, bytes,
                             median(times[one]) * 1e6, median(ratios)));
  }
}

// A library reads its settings when it makes its first group, so each can be given others.
std::vector<Duellist> load(const std::vector<std::string>& files, const std::vector<std::string>& settings) {
  if (!settings.empty() && settings.size() != files.size()) {
    fail(Fault::kInvalidArgument, "give as many --settings as --libraries");
  }
  std::vector<Duellist> duellists;
  for (size_t i = 0; i < files.size(); ++i) {
    if (!settings.empty()) {
      std::vector<std::string> parts = split(settings[i], "=");
      if (parts.size() != 2) fail(Fault::kInvalidArgument, "'{}' is not NAME=VALUE", printable(settings[i]));
      setenv(parts[0].c_str(), parts[1].c_str(), /*replace=*/1);
    }
    duellists.emplace_back(files[i]);
  }
  return duellists;
}

}  // namespace
}  // namespace sennit::bench

int main(int argc, char** argv) {
  using namespace sennit;
  using namespace sennit::bench;
  std::string files;
  std::string settings;
  std::vector<uint64_t> sizes;
  int untimed_turns = 0;
  int turns = 100;
  return run_program(argc, argv,
                     {{"--libraries", "their files, separated by colons", &files},
                      {"--settings", "one NAME=VALUE for each library, likewise", &settings},
                      {"--sizes", "bytes per operation", &sizes},
                      {"--untimed-turns", "before those that count", &untimed_turns},
                      {"--turns", "of each library at each size", &turns}},
                     [&](Place place) {
                       std::vector<Duellist> duellists = load(split(files, ":"), split(settings, ":"));
                       if (duellists.empty()) fail(Fault::kInvalidArgument, "give --libraries");
                       if (untimed_turns < 0) fail(Fault::kInvalidArgument, "--untimed-turns must be 0 or more");
                       if (turns < 1) fail(Fault::kInvalidArgument, "--turns must be 1 or more");
                       for (uint64_t bytes : sizes) duel(place, duellists, bytes, untimed_turns, turns);
                     });
}
