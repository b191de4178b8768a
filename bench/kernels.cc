// The memory traffic (bytes read plus bytes written, per second) of a two-input streaming sum on each path, and of
// memcpy, in turn, on buffers beyond the cache. Prints one JSON object per type, path and round.
#include <array>
#include <cstdio>
#include <cstring>
#include <ctime>
#include <exception>
#include <span>
#include <string_view>
#include <vector>

#include "base/error.h"
#include "base/text.h"
#include "kernels/path.h"

namespace sennit::kernels {
namespace {

constexpr std::string_view kUsage = "usage: kernels [--rounds N] [--bytes SIZE]   (defaults: 5 and 256M)";
constexpr int kPassesPerRound = 4;

struct Options {
  int64_t rounds = 5;
  size_t bytes = size_t{256} << 20;  // of each buffer
};

Options parse_options(std::span<char*> words) {
  Options options;
  for (size_t i = 0; i < words.size(); i += 2) {
    const std::string_view flag = words[i];
    const std::string_view value = i + 1 < words.size() ? words[i + 1] : "";
    if (flag == "--rounds") {
      options.rounds = parse_integer(value).value_or(0);
      if (options.rounds < 1) fail(Fault::kInvalidArgument, "--rounds '{}' is not 1 or more", printable(value));
    } else if (flag == "--bytes") {
      options.bytes = parse_size(value).value_or(0);
      if (options.bytes < 4096) fail(Fault::kInvalidArgument, "--bytes '{}' is not 4K or more", printable(value));
    } else {
      fail(Fault::kInvalidArgument, "unknown flag '{}'", printable(flag));
    }
  }
  return options;
}

// Unlike wall time, this leaves out the time that other programs had the core.
double thread_seconds() {
  timespec now{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
  return static_cast<double>(now.tv_sec) + static_cast<double>(now.tv_nsec) * 1e-9;
}

template <class Pass>
double gigabytes_per_second(size_t traffic, Pass pass) {
  const double start = thread_seconds();
  for (int i = 0; i < kPassesPerRound; ++i) {
    pass();
    asm volatile("" ::: "memory");  // keeps the compiler from merging the passes
  }
  return kPassesPerRound * static_cast<double>(traffic) / (thread_seconds() - start) * 1e-9;
}

void measure(const Options& options) {
  const size_t bytes = options.bytes;
  // Repeated, these bytes are ordinary numbers in each of the types.
  const std::vector<uint8_t> first(bytes, 0x3c);
  const std::vector<uint8_t> second(bytes, 0x3d);
  std::vector<uint8_t> output(bytes, 1);
  const std::array<const void*, 2> inputs = {first.data(), second.data()};

  for (int64_t round = 0; round < options.rounds; ++round) {
    for (const DataType type : {DataType::kFloat32, DataType::kFloat16, DataType::kBfloat16}) {
      for (const Path* path : available_paths()) {
        const Reduction sum{.type = type, .store = Store::kStreaming};
        const double copy_rate =
            gigabytes_per_second(2 * bytes, [&] { std::memcpy(output.data(), first.data(), bytes); });
        const double sum_rate =
            gigabytes_per_second(3 * bytes, [&] { reduce(*path, sum, inputs, bytes / size_of(type), output.data()); });
        std::puts(
            text(R"({{"case":"{}","path":"{}","chosen":{},"round":{},"kernel_gbps":{:.3f},"memcpy_gbps":{:.3f}}})",
                 name_of(type), path->name, path->name == instruction_set(), round, sum_rate, copy_rate)
                .c_str());
        std::fflush(stdout);
      }
    }
  }
}

}  // namespace
}  // namespace sennit::kernels

int main(int argc, char** argv) {
  using namespace sennit::kernels;
  try {
    measure(parse_options(std::span(argv, argc).subspan(1)));
    return 0;
  } catch (const std::exception& error) {
    std::fputs(sennit::text("kernels: {}\n{}\n", error.what(), kUsage).c_str(), stderr);
    return 2;
  }
}
