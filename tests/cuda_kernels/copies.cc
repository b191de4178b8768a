// pack() and unpack().
#include <algorithm>

#include "base/text.h"
#include "tests/cuda_kernels/checks.h"

namespace sennit::cuda::test {
namespace {

struct Tensor {
  size_t bytes;
  size_t offset;  // of the tensor, past a vector's start
  size_t gap;     // before it, in the packed buffer
};

void check(Rig& rig, const std::vector<Tensor>& tensors, unsigned blocks, Place packed_place, Random& random) {
  std::vector<Bytes> contents;
  std::vector<Buffer> buffers;
  std::vector<Piece> pieces;
  Bytes before;
  Bytes after;
  for (const Tensor& tensor : tensors) {
    const Bytes& content = contents.emplace_back(wild_bytes(DataType::kUint8, tensor.bytes, random));
    const Bytes opposite = opposite_of(content);
    for (Bytes* packed : {&before, &after}) packed->resize(packed->size() + tensor.gap, std::byte{0x5a});
    pieces.push_back({buffers.emplace_back(rig, content, Place{tensor.offset}).data(), after.size(), tensor.bytes});
    before.insert(before.end(), opposite.begin(), opposite.end());
    after.insert(after.end(), content.begin(), content.end());
  }
  std::ranges::shuffle(pieces, random);
  const std::string what = text("{} tensors on {} blocks", tensors.size(), blocks);

  const Buffer target(rig, before, packed_place);
  rig.kernels(blocks).pack(pieces, target.data(), rig.stream());
  target.expect(after, "packing " + what);

  const Buffer source(rig, before, packed_place);
  rig.kernels(blocks).unpack(pieces, source.data(), rig.stream());
  source.expect(before, "the input of unpacking " + what);
  for (size_t i = 0; i < tensors.size(); ++i) {
    buffers[i].expect(opposite_of(contents[i]), text("tensor {} of {} bytes, unpacking {}", i, tensors[i].bytes, what));
  }
}

// Most lengths are near a whole number of a warp's tiles.
std::vector<Tensor> draw(size_t count, Random& random) {
  std::vector<Tensor> tensors(count);
  for (Tensor& tensor : tensors) {
    const size_t bytes = random() % 4 == 0 ? random() % 9000 : (1 + random() % 3) * 4096 - 50 + random() % 100;
    tensor = {random() % 10 == 0 ? 0 : bytes, random() % 16, random() % 2 == 0 ? 0 : random() % 16};
  }
  return tensors;
}

void packing(Rig& rig) {
  Random random(1);
  check(rig, draw(170, random), 2, {3}, random);
  check(rig, {{70001, 0, 0}, {1, 0, 0}, {5000, 2, 0}}, 2, {.pinned = true}, random);
}

void packing_misalignments(Rig& rig) {
  Random random(1);
  for (const size_t bytes : {1, 15, 16, 17, 47, 48, 49, 63, 64, 81, 529, 4096, 4143}) {
    std::vector<Tensor> tensors;
    size_t end = 0;
    for (size_t offsets = 0; offsets < 256; ++offsets) {
      tensors.push_back({bytes, offsets / 16, (offsets - end) % 16});
      end += tensors.back().gap + bytes;
    }
    check(rig, tensors, 2, {}, random);
  }
}

void packing_grids(Rig& rig) {
  Random random(1);
  for (const unsigned blocks : {1, 3, 16, 1000}) {
    for (const size_t count : {0, 1, 2, 143, 144, 145, 400}) {
      std::vector<Tensor> tensors = draw(count, random);
      for (Tensor& tensor : tensors) tensor.bytes += 1;  // empty ones would not count toward a launch
      if (count > 0) tensors[random() % count].bytes += 300000;
      check(rig, tensors, blocks, {random() % 16}, random);
    }
  }
}

constexpr Check kChecks[] = {
    {"Packing", packing, true},
    {"PackingMisalignments", packing_misalignments, false},
    {"PackingGrids", packing_grids, false},
};

}  // namespace

std::span<const Check> copy_checks() { return kChecks; }

}  // namespace sennit::cuda::test
