#include "tests/cuda_kernels/checks.h"

#include <array>

#include "base/text.h"

namespace sennit::cuda::test {

std::vector<Check> all_checks() {
  std::vector<Check> all;
  for (const auto group : {reduction_checks(), conversion_checks(), copy_checks()}) {
    all.insert(all.end(), group.begin(), group.end());
  }
  return all;
}

void check_long_ranges(Rig& rig, size_t bytes, unsigned blocks) {
  using enum DataType;
  constexpr size_t kWindow = 100003;
  constexpr size_t kSkipped = 64;  // the last block's work may reach this far past `bytes`
  const size_t length = bytes + kSkipped + kWindow;
  const Dispatcher& device = rig.kernels(blocks);
  const std::array memory = {rig.allocate(0, length + 16, 0, false), rig.allocate(0, length + 16, 0, false),
                             rig.allocate(0, length + 16, 0, false)};
  Random random(1);
  for (const size_t shift : {0, 5}) {
    std::byte* first = memory[0].get();
    std::byte* second = memory[1].get() + shift;
    std::byte* output = memory[2].get();
    const std::array<const void*, 2> inputs = {first, second};
    // `on_cpu` makes a window of the output from those of the inputs.
    const auto check = [&](std::string_view name, const auto& on_device, const auto& on_cpu) {
      const std::array<size_t, 2> starts = {0, length - kWindow};
      std::array<Bytes, 2> expected;
      for (size_t i = 0; i < starts.size(); ++i) {
        const Bytes a = wild_bytes(kUint8, kWindow, random);
        const Bytes b = wild_bytes(kUint8, kWindow, random);
        expected[i] = b;
        on_cpu(a, expected[i]);
        rig.write(first + starts[i], a, false);
        rig.write(second + starts[i], b, false);
        rig.write(output + starts[i], opposite_of(expected[i]), false);
      }
      on_device();
      for (size_t i = 0; i < starts.size(); ++i) {
        expect_same(rig, rig.read(output + starts[i], kWindow, false), expected[i],
                    text("{} of {} bytes, shifted by {}, from byte {}", name, length, shift, starts[i]));
      }
    };
    check(
        "a sum", [&] { device.reduce({kUint8}, inputs, length, output, nullptr, rig.stream()); },
        [](const Bytes& a, Bytes& b) {
          kernels::reduce({kUint8}, std::array<const void*, 2>{a.data(), b.data()}, kWindow, b.data());
        });
    check(
        "a conversion", [&] { device.convert(kFloat8E4M3, second, 2, length, kFloat8E4M3, output, rig.stream()); },
        [](const Bytes& /*a*/, Bytes& b) {
          const uint8_t two = 0x40;
          kernels::scale(kFloat8E4M3, b.data(), &two, kWindow, b.data());
        });
    check(
        "a copy",
        [&] {
          device.pack(std::array{Piece{second, 0, length}}, output, rig.stream());
        },
        [](const Bytes& /*a*/, Bytes& /*b*/) {});
  }
}

}  // namespace sennit::cuda::test
