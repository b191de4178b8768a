// The CUDA kernels' per-thread code over whole grids on the CPU, under ASan.
#include <gtest/gtest.h>
#include <sys/mman.h>

#include <array>
#include <cstring>
#include <map>
#include <new>
#include <set>

#include "kernels/cuda/reduce.h"
#include "tests/cuda_kernels/checks.h"
#include "tests/cuda_on_cpu/emulator.h"
#include "tests/support/fails_with.h"

namespace sennit::cuda::test {
namespace {

using sennit::test::fails_with;
using enum DataType;

class CpuRig final : public Rig {
 public:
  const Dispatcher& kernels(unsigned blocks) override {
    return dispatchers_.try_emplace(blocks, *this, blocks).first->second;
  }
  Stream stream() const override { return nullptr; }

  // Long ranges get address space only.
  std::shared_ptr<std::byte> allocate(size_t before, size_t bytes, size_t after, bool /*pinned*/) override {
    const size_t total = before + bytes + after;
    const bool sparse = total > size_t{1} << 30;
    void* memory =
        sparse ? mmap(nullptr, total, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0) :
               operator new(total);
    if (memory == MAP_FAILED) throw std::bad_alloc();
    const Address begin = address_of(memory) + before;
    if (bytes > 0) begins_[begin + bytes] = begin;
    return {static_cast<std::byte*>(memory), [=, this](std::byte* start) {
              if (bytes > 0) begins_.erase(begin + bytes);
              sparse ? static_cast<void>(munmap(start, total)) : operator delete(start);
            }};
  }
  void write(std::byte* to, std::span<const std::byte> bytes, bool /*pinned*/) override {
    std::ranges::copy(bytes, to);
  }
  Bytes read(const std::byte* from, size_t bytes, bool /*pinned*/) override { return {from, from + bytes}; }

  struct Launched {
    std::string_view kernel;
    unsigned blocks;
  };
  std::vector<Launched> launches;
  unsigned blocks_to_run = UINT32_MAX;
  std::map<size_t, size_t> bytes_by_access_size;
  bool counts_accesses = false;

 private:
  class Emulated final : public Dispatcher {
   public:
    Emulated(CpuRig& rig, unsigned blocks)
        : Dispatcher(blocks), rig_(rig), table_(rig.allocate(0, kMostInputs * sizeof(Address), 0, false)) {}

   private:
    void launch(size_t index, unsigned blocks, const void* arguments, Stream /*stream*/) const override {
      const emulator::Kernel& kernel = *emulator::find_kernel(kernel_names()[index]);
      rig_.launches.push_back({kernel.name, blocks});
      for (unsigned block = 0; block < std::min(blocks, rig_.blocks_to_run); ++block) {
        emulator::run_block(kernel, {blocks, kThreads, arguments, reach, &rig_}, block);
      }
    }
    Address borrow_table(Stream /*stream*/) const override { return address_of(table_.get()); }
    void return_table(Stream /*stream*/) const override {}

    CpuRig& rig_;
    std::shared_ptr<std::byte> table_;
  };

  // ASan cannot see a read just before a misaligned buffer, nor one that lands in another allocation's guard.
  static void* reach(void* user, Address address, size_t bytes, bool /*writes*/) {
    CpuRig& rig = *static_cast<CpuRig*>(user);
    const auto buffer = rig.begins_.lower_bound(address + bytes);
    if (buffer == rig.begins_.end() || address < buffer->second)
      throw std::runtime_error("access outside every buffer");
    if (rig.counts_accesses) rig.bytes_by_access_size[bytes] += bytes;
    return pointer_to(address);
  }

  std::map<Address, Address> begins_;  // of the buffers, by their ends
  std::map<unsigned, Emulated> dispatchers_;
};

std::string what_it_throws(const std::function<void()>& action) {
  try {
    action();
  } catch (const std::runtime_error& error) {
    return error.what();
  }
  return "nothing";
}

class Checks : public testing::TestWithParam<Check> {};

TEST_P(Checks, Pass) {
  CpuRig rig;
  GetParam().run(rig);
  EXPECT_GT(rig.comparisons, 0);
}

INSTANTIATE_TEST_SUITE_P(CudaKernels, Checks, testing::ValuesIn(all_checks()),
                         [](const auto& test) { return test.param.name; });

TEST(CudaKernels, TheQuickChecksRunEveryKernel) {
  CpuRig rig;
  for (const Check& check : all_checks()) {
    if (check.quick) check.run(rig);
  }
  std::set<std::string_view> run;
  for (const auto& launch : rig.launches) run.insert(launch.kernel);
  for (const emulator::Kernel& kernel : emulator::all_kernels()) EXPECT_TRUE(run.contains(kernel.name)) << kernel.name;
}

// Even the number of vectors is past 2^32. Each of the blocks that run strides over the whole range.
TEST(CudaKernels, LengthsHave64Bits) {
  CpuRig rig;
  rig.blocks_to_run = 16;
  try {
    check_long_ranges(rig, size_t{1} << 37, 1 << 20);
  } catch (const std::bad_alloc&) {
    GTEST_SKIP() << "this system does not overcommit 384 GiB of address space";
  }
  EXPECT_EQ(rig.comparisons, 12);
}

TEST(CudaKernels, MisalignedInputsStillMoveInVectors) {
  CpuRig rig;
  const Bytes zeros(100000);
  const Buffer first(rig, zeros, {2});
  const Buffer second(rig, zeros, {6});
  const Buffer output(rig, zeros, {12});
  const std::array<const void*, 2> inputs = {first.data(), second.data()};
  rig.counts_accesses = true;
  rig.kernels(2).reduce({kBfloat16}, inputs, 50000, output.data(), nullptr, nullptr);
  rig.kernels(2).convert(kBfloat16, first.data(), 1, 25000, kFloat32, output.data(), nullptr);
  rig.kernels(2).pack(std::array{Piece{first.data(), 0, 100000}}, output.data(), nullptr);
  EXPECT_EQ(rig.bytes_by_access_size.size(), 2);
  EXPECT_LT(rig.bytes_by_access_size[1], 500);
  EXPECT_GT(rig.bytes_by_access_size[16], 600000);
}

TEST(CudaKernels, ACallIsOneLaunchWithinTheGrid) {
  CpuRig rig;
  const Buffer buffer(rig, Bytes(1 << 20), {});
  const Dispatcher& device = rig.kernels(5);
  const std::vector<const void*> inputs(128, buffer.data());
  std::vector<Piece> pieces;
  for (size_t i = 0; i < 144; ++i) pieces.push_back({buffer.data(), (i + 1) * 4096, 4096});
  device.reduce({}, inputs, 100, buffer.data(), nullptr, nullptr);
  device.reduce({}, std::span(inputs).first(2), 1 << 18, buffer.data(), nullptr, nullptr);
  device.convert(kFloat16, buffer.data(), 1, 1 << 19, kBfloat16, buffer.data(), nullptr);
  device.pack(pieces, buffer.data(), nullptr);
  std::vector<unsigned> grids;
  for (const auto& launch : rig.launches) grids.push_back(launch.blocks);
  EXPECT_EQ(grids, (std::vector<unsigned>{1, 5, 5, 5}));
}

TEST(CudaKernels, EmptyRangesMayBeNullAndLaunchNothing) {
  CpuRig rig;
  const Dispatcher& device = rig.kernels(1);
  device.reduce({}, std::array<const void*, 1>{}, 0, nullptr, nullptr, nullptr);
  device.scale(kFloat32, nullptr, nullptr, 0, nullptr, nullptr);
  device.convert(kFloat32, nullptr, 1, 0, kFloat16, nullptr, nullptr);
  device.pack(std::array{Piece{}}, nullptr, nullptr);
  EXPECT_TRUE(rig.launches.empty());
}

TEST(CudaKernels, RejectBadArgumentsBeforeAnyLaunch) {
  CpuRig rig;
  const Dispatcher& device = rig.kernels(1);
  uint64_t word = 0;
  void* some = &word;
  const auto rejects = [](std::string_view phrase, const std::function<void()>& call) {
    EXPECT_TRUE(fails_with(call, Fault::kInvalidArgument, {phrase}));
  };
  const auto reduce = [&](kernels::Reduction how, const std::vector<const void*>& inputs, size_t count, void* output) {
    return [=, &device] { device.reduce(how, inputs, count, output, nullptr, nullptr); };
  };
  rejects("0 blocks", [&] { rig.kernels(0); });
  rejects("at least one input", reduce({}, {}, 1, some));
  rejects("at most 65536 inputs", reduce({}, std::vector<const void*>(65537, some), 1, some));
  rejects("does not exist", reduce({kFloat32, ReduceOp::kXor}, {some}, 1, some));
  rejects("divisor", reduce({kInt32, ReduceOp::kAvg, 0}, {some}, 1, some));
  rejects("null", reduce({}, {some, nullptr}, 1, some));
  rejects("null", reduce({}, {some}, 1, nullptr));
  rejects("length", reduce({}, {some}, SIZE_MAX / 4 + 2, some));
  rejects("null", [&] { device.scale(kFloat32, some, nullptr, 1, some, nullptr); });
  rejects("does not exist", [&] { device.scale(static_cast<DataType>(kDataTypes), some, some, 1, some, nullptr); });
  rejects("float types", [&] { device.convert(kInt32, some, 1, 1, kFloat32, some, nullptr); });
  rejects("in place", [&] { device.convert(kFloat16, some, 1, 1, kFloat32, some, nullptr); });
  std::vector<Piece> pieces(200, {some, 0, 1});
  pieces.back().bytes = SIZE_MAX;
  rejects("length", [&] { device.pack(pieces, some, nullptr); });
  pieces.back() = {nullptr, 0, 1};
  rejects("null", [&] { device.unpack(pieces, some, nullptr); });
  EXPECT_TRUE(rig.launches.empty());
}

// The rest show that a wrong kernel would be caught.
ReduceArguments sum_of_one_vector(const std::byte* input, const std::byte* output) {
  ReduceArguments job{};
  job.count = 16;
  job.body = {.groups = 1, .first = 0, .aligned = true};
  job.output = address_of(output);
  job.input_count = 1;
  job.inputs[0] = address_of(input);
  return job;
}

TEST(Emulator, RefusesAMisalignedVector) {
  const emulator::Kernel& kernel = *emulator::find_kernel("sennit_Sum_Uint8");
  Bytes memory(64);
  const auto run = [&](size_t input, size_t output) {
    const ReduceArguments job = sum_of_one_vector(&memory[input], &memory[output]);
    return what_it_throws([&] { emulator::run(kernel, {1, kThreads, &job}); });
  };
  EXPECT_EQ(run(0, 32), "nothing");
  EXPECT_TRUE(run(8, 32).starts_with("misaligned address: a kernel read 16 bytes"));
  EXPECT_TRUE(run(0, 36).starts_with("misaligned address: a kernel wrote 16 bytes"));
}

TEST(Emulator, RefusesAnAccessOutsideTheBuffers) {
  CpuRig rig;
  const Buffer buffer(rig, Bytes(100), {1});
  const auto copy = [&](std::byte* from, size_t bytes) {
    return what_it_throws([&] { rig.kernels(1).pack(std::array{Piece{from, 0, bytes}}, buffer.data() + 40, nullptr); });
  };
  EXPECT_EQ(copy(buffer.data(), 10), "nothing");
  EXPECT_EQ(copy(buffer.data() - 1, 10), "access outside every buffer");
  EXPECT_EQ(copy(buffer.data() + 91, 10), "access outside every buffer");
}

TEST(EmulatorDeathTest, RunsUnderAddressSanitizer) {
  Bytes input(15);
  Bytes output(16);
  const ReduceArguments job = sum_of_one_vector(input.data(), output.data());
  EXPECT_DEATH(emulator::run(*emulator::find_kernel("sennit_Sum_Uint8"), {1, kThreads, &job}), "AddressSanitizer");
}

}  // namespace
}  // namespace sennit::cuda::test
