#include "blocks.h"

#include "c_api_internal.h"
#include "call.h"
#include "elements.h"

namespace sennit::pytorch {
namespace {

Elements elements_of_block(Call& call, const at::Tensor& block) {
  call.require_dense(block);
  Elements elements = Elements::to_reduce(block.scalar_type(), c10d::ReduceOp::SUM, call.job.title);
  call.require(block.is_contiguous() && !block.is_conj() && !block.is_neg(), "a block must be contiguous");
  call.require(elements.carrier == block.scalar_type() && elements.op == SENNIT_SUM, "a block cannot be of type ",
               block.scalar_type());
  return elements;
}

}  // namespace

c10::intrusive_ptr<Work> start_sum(Membership& membership, const at::Tensor& block, int priority, uint64_t sum_bytes) {
  Call call(membership, "sennit:sum", c10d::OpType::ALLREDUCE, Role::kBlock);
  Elements elements = elements_of_block(call, block);
  void* data = call.update(block, elements.carrier);
  if (membership.in_order()) priority = 0;
  call.add([=, count = elements.count_of(block)](sennit_group* group, sennit_request** request) {
    return sennit_internal_sum_in_rank_order(group, data, count, elements.type, sum_bytes, priority, nullptr, request);
  });
  return call.start({block});
}

HeldSum::HeldSum(std::shared_ptr<Membership> membership, at::Tensor block, int priority, uint64_t sum_bytes)
    : membership_(std::move(membership)), block_(std::move(block)) {
  Call call(*membership_, "sennit:hold", c10d::OpType::_REDUCE_SCATTER_BASE, Role::kBlock);
  Elements elements = elements_of_block(call, block_);
  call.require(elements.lanes == 1, "a part could end inside a complex number; use view_as_real()");
  void* data = call.update(block_, elements.carrier);
  if (membership_->in_order()) priority = 0;
  call.add([&](sennit_group* group, sennit_request** request) {
    sennit_held* held = nullptr;
    sennit_status status = sennit_internal_sum_in_rank_order(group, data, block_.numel(), elements.type, sum_bytes,
                                                             priority, &held, request);
    held_ = held;
    return status == SENNIT_OK ? sennit_held_part(held, 0, &part_.first, &part_.second) : status;
  });
  memory_ = call.job.memory;
  reduced_ = call.start({block_});
}

c10::intrusive_ptr<Work> HeldSum::release(int priority) {
  Call call(*membership_, "sennit:release", c10d::OpType::_ALLGATHER_BASE, Role::kRelease);
  call.require_device(block_);
  sennit_held* held = held_.exchange(nullptr);
  call.require(held != nullptr, "this block has been released already");
  call.job.memory = std::move(memory_);
  if (membership_->in_order()) priority = 0;
  call.add([=](sennit_group*, sennit_request** request) { return sennit_held_release(held, 0, priority, request); });
  return call.start({block_});
}

}  // namespace sennit::pytorch
