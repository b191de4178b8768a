// Checks every CUDA kernel against the CPU's, on the first GPU.
#include <algorithm>
#include <map>
#include <utility>

#include "base/error.h"
#include "bench/gpu_program.h"
#include "kernels/cuda/launcher.h"
#include "tests/cuda_kernels/checks.h"

namespace sennit::cuda::test {
namespace {

constexpr std::string_view kUsage =
    "usage: gpu_kernels [--quick] [--no-huge]\n"
    "  --quick     every kernel on a few small buffers of exact size, for compute-sanitizer\n"
    "  --no-huge   without the lengths past 2^32, which need 13 GiB";

struct Options {
  bool quick = false;
  bool huge = true;
};

Options parse_options(std::span<char*> words) {
  Options options;
  for (const std::string_view flag : words) {
    if (flag != "--quick" && flag != "--no-huge") fail(Fault::kInvalidArgument, "unknown flag '{}'", printable(flag));
    options.quick = options.quick || flag == "--quick";
    options.huge = false;
  }
  return options;
}

class GpuRig final : public Rig {
 public:
  // Unless buffers must be of `exact` size, they have guards and are cut from an arena: the driver is slow to allocate.
  GpuRig(Context context, bool exact)
      : context_(context), stream_(make_stream(context)), arena_(allocate_device(context, exact ? 0 : kArenaBytes)) {
    guard_bytes = exact ? 0 : 32;
  }

  const Dispatcher& kernels(unsigned blocks) override {
    return launchers_.try_emplace(blocks, context_, blocks).first->second;
  }
  Stream stream() const override { return stream_.get(); }

  std::shared_ptr<std::byte> allocate(size_t before, size_t bytes, size_t after, bool pinned) override {
    const size_t total = before + bytes + after;
    if (pinned) return allocate_pinned(context_, total);
    if (arena_.use_count() == 1) used_ = 0;
    if (!arena_ || used_ + total > kArenaBytes) return allocate_device(context_, total);
    return {arena_, arena_.get() + std::exchange(used_, (used_ + total + 15) / 16 * 16)};
  }

  void write(std::byte* to, std::span<const std::byte> bytes, bool pinned) override {
    if (!pinned && !bytes.empty()) driver().cuMemcpyHtoDAsync_v2(address_of(to), bytes.data(), bytes.size(), stream());
    driver().cuStreamSynchronize(stream());
    if (pinned) std::ranges::copy(bytes, to);
  }

  Bytes read(const std::byte* from, size_t size, bool pinned) override {
    Bytes bytes(size);
    if (!pinned && size > 0) driver().cuMemcpyDtoHAsync_v2(bytes.data(), address_of(from), size, stream());
    driver().cuStreamSynchronize(stream());
    if (pinned) std::copy_n(from, size, bytes.begin());
    return bytes;
  }

 private:
  static constexpr size_t kArenaBytes = size_t{32} << 20;

  Context context_;
  OwnedStream stream_;
  std::shared_ptr<std::byte> arena_;
  size_t used_ = 0;
  std::map<unsigned, Launcher> launchers_;
};

// Reductions that take turns on two streams must not overwrite each other's table of inputs.
void check_shared_table(GpuRig& rig, Context context) {
  constexpr size_t kCount = 4099;
  const OwnedStream other = make_stream(context);
  const Dispatcher& device = rig.kernels(2);
  std::vector<Buffer> inputs;
  std::vector<Buffer> sums;
  for (uint64_t turn = 0; turn < 8; ++turn) {
    inputs.emplace_back(rig, bytes_of(DataType::kInt32, Elements(kCount, turn + 1)), Place{});
    sums.emplace_back(rig, Bytes(kCount * sizeof(int32_t)), Place{});
  }
  for (size_t turn = 0; turn < sums.size(); ++turn) {
    device.reduce({DataType::kInt32}, std::vector<const void*>(600, inputs[turn].data()), kCount, sums[turn].data(),
                  nullptr, turn % 2 == 0 ? rig.stream() : other.get());
  }
  driver().cuStreamSynchronize(other.get());
  for (size_t turn = 0; turn < sums.size(); ++turn) {
    sums[turn].expect(bytes_of(DataType::kInt32, Elements(kCount, 600 * (turn + 1))), "sums on two streams");
  }
}

void check_huge(GpuRig& rig) {
  size_t free = 0;
  size_t total = 0;
  driver().cuMemGetInfo_v2(&free, &total);
  if (free < size_t{13} << 30) return print_line(text("skipped LongRanges: {} MiB are free, not 13 GiB", free >> 20));
  check_long_ranges(rig, size_t{1} << 32, 256);
  print_line("ok LongRanges");
}

void check_all(const Gpu& gpu, Options options) {
  GpuRig rig(gpu.context, options.quick);
  for (const Check& check : all_checks()) {
    if (options.quick && !check.quick) continue;
    check.run(rig);
    print_line(text("ok {}", check.name));
  }
  check_shared_table(rig, gpu.context);
  print_line("ok SharedTable");
  if (options.huge) check_huge(rig);
  print_line(text("passed {} checks on {}", rig.comparisons, gpu.name));
}

}  // namespace
}  // namespace sennit::cuda::test

int main(int argc, char** argv) {
  using namespace sennit::cuda;
  test::Options options;
  return run_gpu_program(
      test::kUsage, [&] { options = test::parse_options(std::span(argv, argc).subspan(1)); },
      [&](const Gpu& gpu) { test::check_all(gpu, options); });
}
