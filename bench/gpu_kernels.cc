// The memory traffic (bytes read plus bytes written, per second) of CUDA kernels and of a device-to-device copy, in
// turn, on the first GPU. Prints one JSON object per case and grid, with the medians of the rounds.
#include <algorithm>
#include <array>
#include <optional>
#include <vector>

#include "base/error.h"
#include "base/settings.h"
#include "bench/gpu_program.h"
#include "kernels/cuda/launcher.h"

namespace sennit::cuda {
namespace {

using enum DataType;

constexpr std::string_view kUsage =
    "usage: gpu_kernels [--rounds N] [--bytes SIZE] [--blocks N]   (defaults: 5, 256M and SENNIT_GPU_BLOCKS)";
constexpr int kPassesPerRound = 4;
constexpr size_t kInputs = 8;
constexpr size_t kTensors = 128;
// Several blocks in turn on each multiprocessor end more evenly than one long one.
constexpr unsigned kFullGridPerMultiprocessor = 16;

struct Options {
  int64_t rounds = 5;
  size_t bytes = size_t{256} << 20;  // of each buffer
  int64_t blocks = read_settings().gpu_blocks;
};

Options parse_options(std::span<char*> words) {
  Options options;
  for (size_t i = 0; i < words.size(); i += 2) {
    const std::string_view flag = words[i];
    const std::string_view value = i + 1 < words.size() ? words[i + 1] : "";
    if (flag == "--rounds" || flag == "--blocks") {
      int64_t& number = flag == "--rounds" ? options.rounds : options.blocks;
      number = parse_integer(value).value_or(0);
      if (number < 1 || number > 1000000) {
        fail(Fault::kInvalidArgument, "{} '{}' is not from 1 to 1000000", flag, printable(value));
      }
    } else if (flag == "--bytes") {
      options.bytes = parse_size(value).value_or(0) / 4096 * 4096;
      if (options.bytes == 0) fail(Fault::kInvalidArgument, "--bytes '{}' is not 4K or more", printable(value));
    } else {
      fail(Fault::kInvalidArgument, "unknown flag '{}'", printable(flag));
    }
  }
  return options;
}

struct Case {
  std::string name;
  size_t traffic;
  std::function<void(const Dispatcher&)> pass;
};

class Bench {
 public:
  Bench(const Gpu& gpu, const Options& options)
      : gpu_(gpu),
        options_(options),
        stream_(make_stream(gpu.context)),
        start_(make_event(gpu.context, 0)),
        end_(make_event(gpu.context, 0)),
        output_(allocate_device(gpu.context, options.bytes)) {
    const size_t padded = options.bytes + 16;
    for (DeviceMemory& input : inputs_) {
      input = allocate_device(gpu.context, padded);
      // Repeated, this byte is an ordinary number in each of the types.
      driver().cuMemsetD8Async(address_of(input.get()), 0x3c, padded, stream_.get());
    }
  }

  void run() {
    const std::vector<Case> cases = {
        reduction({kFloat32}, 2),
        reduction({kFloat32}, kInputs),
        reduction({kBfloat16}, 2),
        reduction({kBfloat16, ReduceOp::kAvg, kInputs}, kInputs),
        reduction({kBfloat16, ReduceOp::kAvg, 3}, 3),
        reduction({kFloat16}, 2),
        reduction({kFloat8E4M3}, 2),
        reduction({kFloat32, ReduceOp::kMax}, 2),
        reduction({kInt32}, 2),
        reduction({kBfloat16}, 2, 2),
        conversion(kFloat32, kBfloat16),
        conversion(kBfloat16, kFloat32),
        packing(),
    };
    measure(cases, "default", options_.blocks);
    measure(cases, "full", gpu_.multiprocessors * kFullGridPerMultiprocessor);
  }

 private:
  // Input i is misaligned by i times `skew` bytes.
  Case reduction(kernels::Reduction how, size_t input_count, size_t skew = 0) {
    std::vector<const void*> inputs;
    for (size_t i = 0; i < input_count; ++i) inputs.push_back(inputs_[i].get() + i * skew);
    return {text("{} {} x{}{}", name_of(how.op), name_of(how.type), input_count, skew > 0 ? " misaligned" : ""),
            (input_count + 1) * options_.bytes, [=, this](const Dispatcher& device) {
              device.reduce(how, inputs, options_.bytes / size_of(how.type), output_.get(), nullptr, stream_.get());
            }};
  }

  Case conversion(DataType from, DataType to) {
    const size_t count = options_.bytes / std::max(size_of(from), size_of(to));
    return {text("convert {} to {}", name_of(from), name_of(to)), count * (size_of(from) + size_of(to)),
            [=, this](const Dispatcher& device) {
              device.convert(from, inputs_[0].get(), 0.5, count, to, output_.get(), stream_.get());
            }};
  }

  Case packing() {
    const size_t each = options_.bytes / kTensors;
    std::vector<Piece> pieces;
    for (size_t i = 0; i < kTensors; ++i) pieces.push_back({inputs_[i % kInputs].get() + i * each, i * each, each});
    return {text("pack {} tensors", kTensors), 2 * options_.bytes,
            [=, this](const Dispatcher& device) { device.pack(pieces, output_.get(), stream_.get()); }};
  }

  // The untimed pass keeps the GPU busy while the others are queued.
  double gigabytes_per_second(size_t traffic, const std::function<void()>& pass) {
    pass();
    driver().cuEventRecord(start_.get(), stream_.get());
    for (int i = 0; i < kPassesPerRound; ++i) pass();
    driver().cuEventRecord(end_.get(), stream_.get());
    driver().cuEventSynchronize(end_.get());
    float milliseconds = 0;
    driver().cuEventElapsedTime(&milliseconds, start_.get(), end_.get());
    return kPassesPerRound * static_cast<double>(traffic) / milliseconds * 1e-6;
  }

  static double median(std::vector<double> rates) {
    std::ranges::sort(rates);
    return (rates[(rates.size() - 1) / 2] + rates[rates.size() / 2]) / 2;
  }

  void measure(const std::vector<Case>& cases, std::string_view grid, unsigned blocks) {
    const Launcher launcher(gpu_.context, blocks);
    const auto copy = [&] {
      driver().cuMemcpyDtoDAsync_v2(address_of(output_.get()), address_of(inputs_[0].get()), options_.bytes,
                                    stream_.get());
    };
    for (const Case& next : cases) {
      std::vector<double> copy_rates;
      std::vector<double> kernel_rates;
      for (int64_t round = 0; round < options_.rounds; ++round) {
        copy_rates.push_back(gigabytes_per_second(2 * options_.bytes, copy));
        kernel_rates.push_back(gigabytes_per_second(next.traffic, [&] { next.pass(launcher); }));
      }
      const double copy_rate = median(copy_rates);
      const double kernel_rate = median(kernel_rates);
      print_line(text(R"({{"case":"{}","grid":"{}","blocks":{},"bytes":{},"kernel_gbps":{:.6g},"copy_gbps":{:.6g},)"
                      R"("percent_of_copy":{:.4g},"device":"{}"}})",
                      next.name, grid, blocks, options_.bytes, kernel_rate, copy_rate, 100 * kernel_rate / copy_rate,
                      gpu_.name));
    }
  }

  const Gpu& gpu_;
  Options options_;
  OwnedStream stream_;
  OwnedEvent start_;
  OwnedEvent end_;
  DeviceMemory output_;
  std::array<DeviceMemory, kInputs> inputs_;
};

}  // namespace
}  // namespace sennit::cuda

int main(int argc, char** argv) {
  using namespace sennit::cuda;
  std::optional<Options> options;
  return run_gpu_program(
      kUsage, [&] { options = parse_options(std::span(argv, argc).subspan(1)); },
      [&](const Gpu& gpu) { Bench(gpu, *options).run(); });
}
