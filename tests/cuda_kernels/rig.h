#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "kernels/cuda/dispatcher.h"
#include "tests/kernels/trial.h"

// What the checks of the CUDA kernels run on: a GPU, or the CPU in its place. A failed check throws.
namespace sennit::cuda::test {

using Bytes = std::vector<std::byte>;
using kernels::test::Elements;
using kernels::test::Random;

class Rig {
 public:
  virtual ~Rig() = default;

  virtual const Dispatcher& kernels(unsigned blocks) = 0;
  virtual Stream stream() const = 0;

  // Starts a vector. Kernels may use the `bytes` that follow the first `before`.
  virtual std::shared_ptr<std::byte> allocate(size_t before, size_t bytes, size_t after, bool pinned) = 0;
  // These wait for the stream.
  virtual void write(std::byte* to, std::span<const std::byte> bytes, bool pinned) = 0;
  virtual Bytes read(const std::byte* from, size_t bytes, bool pinned) = 0;

  size_t guard_bytes = 0;  // after each buffer. With none, a sanitizer sees the first byte too many
  size_t comparisons = 0;
};

struct Place {
  size_t offset = 0;  // past the start of a vector
  bool pinned = false;
};

// Bytes in the rig's memory, between guards.
class Buffer {
 public:
  Buffer(Rig& rig, const Bytes& content, Place place);
  std::byte* data() const { return memory_.get() + place_.offset; }
  // Checks the guards too.
  void expect(const Bytes& content, const std::string& what) const;

 private:
  Bytes guarded(const Bytes& content) const;

  Rig* rig_;
  Place place_;
  std::shared_ptr<std::byte> memory_;
};

void expect_same(Rig& rig, const Bytes& found, const Bytes& expected, const std::string& what, size_t origin = 0);

Bytes bytes_of(DataType type, const Elements& elements);
// Differs in every byte, for an output's first content.
Bytes opposite_of(Bytes bytes);
// Like kernels::test::wild_elements and tame_elements, but cut from a pool, which is much faster.
Bytes wild_bytes(DataType type, size_t count, Random& random);
Bytes tame_bytes(DataType type, size_t count, Random& random);
// Every bit pattern of a type of one or two bytes.
Elements every_code(DataType type);

}  // namespace sennit::cuda::test
