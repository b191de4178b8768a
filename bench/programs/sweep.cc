#include "bench/programs/sweep.h"

#include <algorithm>

#include "base/clock.h"
#include "base/error.h"
#include "bench/programs/start_up.h"

namespace sennit::bench {
namespace {

// Whatever sizes are asked for, so that a size's time does not depend on the others in the run.
constexpr uint64_t kBufferBytes = uint64_t{128} << 20U;

struct Effort {
  int batches = 3;
  int batch_ms = 10;
};

class Sweep {
 public:
  Sweep(Place place, Contender& contender) : place_(place), contender_(contender) {
    input_.fill(input_weight(place.rank));
  }

  // Seconds per operation in the median batch. Batches double until none is too short; the short ones are the warm-up.
  double measure(uint64_t count, Effort effort) {
    uint64_t slots = input_.count() / count;
    uint64_t first_slot = (next_ + count - 1) / count % slots;
    next_ = first_slot * count;
    uint64_t operations = 1;
    time_batch(count, 1);

    std::vector<double> times;
    for (uint64_t length = 1; std::ssize(times) < effort.batches;) {
      double seconds = time_batch(count, length);
      operations += length;
      times.push_back(seconds / static_cast<double>(length));
      if (seconds * 1e3 < effort.batch_ms) {
        times.clear();
        length *= 2;
      }
    }

    uint64_t used = std::min(operations, slots);
    uint64_t before_wrap = std::min(used, slots - first_slot);
    output_.check_and_clear(first_slot * count, before_wrap * count, contender_.output_weight(place_));
    output_.check_and_clear(0, (used - before_wrap) * count, contender_.output_weight(place_));
    std::ranges::sort(times);
    return times[(times.size() - 1) / 2];
  }

 private:
  // The slowest rank's seconds. Each operation takes the next part of the buffers, so none finds its data in a cache.
  double time_batch(uint64_t count, uint64_t length) {
    contender_.largest(place_, 0);
    Time start = Clock::now();
    for (uint64_t i = 0; i < length; ++i) {
      if (next_ + count > input_.count()) next_ = 0;
      contender_.run(input_.data() + next_, output_.data() + next_, count);
      next_ += count;
    }
    return contender_.largest(place_, static_cast<float>(to_seconds(Clock::now() - start)));
  }

  Place place_;
  Contender& contender_;
  Buffer input_{kBufferBytes};
  Buffer output_{kBufferBytes};
  uint64_t next_ = 0;  // in elements
};

void validate(const std::vector<uint64_t>& sizes, Effort effort) {
  if (effort.batches < 1) fail(Fault::kInvalidArgument, "--batches must be at least 1");
  if (sizes.empty()) fail(Fault::kInvalidArgument, "give --sizes");
  for (uint64_t bytes : sizes) {
    if (bytes == 0 || bytes % sizeof(float) != 0 || bytes > kBufferBytes) {
      fail(Fault::kInvalidArgument, "size {} is not a multiple of 4 from 4 to 128M", bytes);
    }
  }
}

}  // namespace

float Contender::largest(Place place, float mine) {
  std::vector<float> own(place.size);
  std::vector<float> all(place.size);
  own[place.rank] = mine;
  run(own.data(), all.data(), own.size());
  return std::ranges::max(all);
}

int run_sweep(int argc, char** argv, std::vector<Flag> flags, const Connect& connect) {
  std::vector<uint64_t> sizes;
  Effort effort;
  bool start_up = false;
  flags.push_back({"--start-up", "report what starting costs, up to one operation of each size", &start_up});
  flags.push_back({"--sizes", "bytes per operation", &sizes});
  flags.push_back({"--batches", "timed batches per size", &effort.batches});
  flags.push_back({"--batch-ms", "the least length of a batch", &effort.batch_ms});
  return run_program(argc, argv, flags, [&](Place place) {
    validate(sizes, effort);
    std::unique_ptr<Contender> contender = connect(place);
    if (start_up) return report_start_up(place, *contender, sizes);
    Sweep sweep(place, *contender);
    for (uint64_t bytes : sizes) {
      double seconds = sweep.measure(bytes / sizeof(float), effort);
      print_result(place, text(R"({{"bytes": {}, "us": {:.4f}}})", bytes, seconds * 1e6));
    }
    contender->largest(place, 0);
  });
}

}  // namespace sennit::bench
