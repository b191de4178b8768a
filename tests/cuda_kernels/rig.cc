#include "tests/cuda_kernels/rig.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <numeric>
#include <stdexcept>

#include "base/text.h"

namespace sennit::cuda::test {
namespace {

constexpr std::byte kGuard{0xa5};
constexpr size_t kPoolElements = 10007;  // a prime, so that no two tiles of a buffer are alike

template <auto kDraw>
Bytes cut_from_pool(DataType type, size_t count, Random& random) {
  static std::array<Bytes, kDataTypes> pools;
  Bytes& pool = pools[static_cast<int>(type)];
  if (pool.empty()) {
    Random own(static_cast<int>(type));
    pool = bytes_of(type, kDraw(type, kPoolElements, own));
  }
  Bytes bytes(count * size_of(type));
  for (size_t done = 0, from = random() % kPoolElements * size_of(type); done < bytes.size(); from = 0) {
    const size_t part = std::min(bytes.size() - done, pool.size() - from);
    std::memcpy(&bytes[done], &pool[from], part);
    done += part;
  }
  return bytes;
}

}  // namespace

Buffer::Buffer(Rig& rig, const Bytes& content, Place place)
    : rig_(&rig), place_(place), memory_(rig.allocate(place.offset, content.size(), rig.guard_bytes, place.pinned)) {
  rig.write(memory_.get(), guarded(content), place.pinned);
}

Bytes Buffer::guarded(const Bytes& content) const {
  Bytes all(place_.offset + content.size() + rig_->guard_bytes, kGuard);
  std::ranges::copy(content, all.begin() + place_.offset);
  return all;
}

void Buffer::expect(const Bytes& content, const std::string& what) const {
  const Bytes expected = guarded(content);
  expect_same(*rig_, rig_->read(memory_.get(), expected.size(), place_.pinned), expected, what, place_.offset);
}

void expect_same(Rig& rig, const Bytes& found, const Bytes& expected, const std::string& what, size_t origin) {
  ++rig.comparisons;
  if (expected.empty() || std::memcmp(found.data(), expected.data(), expected.size()) == 0) return;
  const auto [is, should_be] = std::ranges::mismatch(found, expected);
  throw std::runtime_error(text("{}: byte {} is {:#04x}, not {:#04x}", what,
                                is - found.begin() - static_cast<ptrdiff_t>(origin), static_cast<int>(*is),
                                static_cast<int>(*should_be)));
}

Bytes bytes_of(DataType type, const Elements& elements) {
  const size_t size = size_of(type);
  Bytes bytes(elements.size() * size);
  for (size_t i = 0; i < elements.size(); ++i) std::memcpy(&bytes[i * size], &elements[i], size);
  return bytes;
}

Bytes opposite_of(Bytes bytes) {
  for (std::byte& byte : bytes) byte = ~byte;
  return bytes;
}

Bytes wild_bytes(DataType type, size_t count, Random& random) {
  return cut_from_pool<kernels::test::wild_elements>(type, count, random);
}

Bytes tame_bytes(DataType type, size_t count, Random& random) {
  return cut_from_pool<kernels::test::tame_elements>(type, count, random);
}

Elements every_code(DataType type) {
  Elements codes(size_t{1} << (8 * size_of(type)));
  std::iota(codes.begin(), codes.end(), 0);
  return codes;
}

}  // namespace sennit::cuda::test
