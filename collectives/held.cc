#include "collectives/held.h"

#include <algorithm>

#include "collectives/signature.h"

namespace sennit {
namespace {

constexpr uint64_t kMostBlocks = uint64_t{1} << 16;

}  // namespace

Held::Held(Group& group, const Call& call, uint64_t block_count, int rank, int size)
    : group_(group),
      call_(call),
      block_count_(
          std::max<uint64_t>(block_count == 0 ? call.shape.count : std::min(block_count, call.shape.count), 1)),
      rank_(rank),
      size_(size),
      signature_(held_signature_of(call.shape, block_count_)) {
  Extents extents = extents_of(call.shape, rank, size);
  check_buffers(call, extents);
  if (is_sum(call.shape.op) && call.shape.sum_bytes == 0) call_.shape.sum_bytes = extents.input;
  unreleased = std::max<uint64_t>((call.shape.count + block_count_ - 1) / block_count_, 1);
  if (unreleased > kMostBlocks) {
    fail(Fault::kInvalidArgument, "blocks of {} elements would cut a held all-reduce into {}; the most is {}",
         block_count, unreleased, kMostBlocks);
  }
  states_.resize(unreleased);
}

Range Held::range(uint64_t block) const {
  if (block >= blocks()) fail(Fault::kInvalidArgument, "there is no block {}; use 0 to {}", block, blocks() - 1);
  uint64_t offset = block * block_count_;
  return {offset, std::min(block_count_, call_.shape.count - offset)};
}

Range Held::part_of_rank(uint64_t block, int rank) const {
  Range whole = range(block);
  uint64_t share = (whole.count + size_ - 1) / size_;
  uint64_t begin = std::min(share * rank, whole.count);
  return {whole.offset + begin, std::min(share, whole.count - begin)};
}

Range Held::part(uint64_t block) const { return part_of_rank(block, rank_); }

Call Held::shared_call(uint64_t block, Collective collective) const {
  Call call = call_;
  call.shape.collective = collective;
  call.shape.count = 0;
  for (int rank = 0; rank < size_; ++rank) call.shape.shares.push_back(part_of_rank(block, rank).count);
  return call;
}

Call Held::reduction(uint64_t block) const {
  Call call = shared_call(block, Collective::kReduceScatter);
  size_t element = size_of(call.shape.type);
  call.input = static_cast<const std::byte*>(call_.input) + range(block).offset * element;
  call.output = static_cast<std::byte*>(call_.output) + part(block).offset * element;
  return call;
}

Call Held::gathering(uint64_t block, int priority) const {
  Call call = shared_call(block, Collective::kAllGather);
  size_t element = size_of(call.shape.type);
  call.shape.op = ReduceOp::kSum;
  call.shape.premultiplied = call.shape.on_device = false;
  call.device = nullptr;
  call.input = static_cast<std::byte*>(call_.output) + part(block).offset * element;
  call.output = static_cast<std::byte*>(call_.output) + range(block).offset * element;
  call.priority = priority;
  return call;
}

}  // namespace sennit
