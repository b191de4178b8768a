// The collectives on many tensors at once. On a GPU, where an operation costs more than packing a small tensor does,
// neighbours of one type travel as one.
#include "backend.h"
#include "collectives.h"
#include "elements.h"

namespace sennit::pytorch {
namespace {

constexpr int64_t kLargestPacked = 1 << 20;  // in bytes

// Calls `visit` with the start and length of each run that travels as one. Layouts play no part, so ranks agree.
template <class Visit>
void for_each_run(at::TensorList tensors, const Visit& visit) {
  auto is_small = [](const at::Tensor& tensor) {
    return tensor.is_cuda() && tensor.numel() * tensor.element_size() <= kLargestPacked;
  };
  for (size_t first = 0, end = 1; first < tensors.size(); first = end++) {
    auto joins = [&](const at::Tensor& next) { return is_small(next) && next.dtype() == tensors[first].dtype(); };
    while (end < tensors.size() && is_small(tensors[first]) && joins(tensors[end])) ++end;
    visit(first, end - first);
  }
}

void require_wholes_of(const Call& call, const Membership& members, at::TensorList wholes, at::TensorList shares) {
  call.require(wholes.size() == shares.size(), "there must be as many outputs as inputs");
  for (size_t index = 0; index < wholes.size(); ++index) require_whole_of(call, members, wholes[index], shares[index]);
}

void add_packed_all_gather(Call& call, at::TensorList outputs, at::TensorList inputs) {
  Elements elements = Elements::to_move(inputs[0].scalar_type());
  const std::byte* in = call.read(inputs, elements.carrier);
  std::byte* out = call.write_by_rank(outputs, elements.carrier);
  call.add([=, share = elements.count_of(inputs)](sennit_group* group, sennit_request** request) {
    return sennit_all_gather(group, in, out, share, elements.type, 0, request);
  });
}

void add_packed_reduce_scatter(Call& call, at::TensorList outputs, at::TensorList inputs,
                               const c10d::ReduceOp& reduction) {
  Elements elements = Elements::to_reduce(inputs[0].scalar_type(), reduction, call.job.title);
  const std::byte* in = call.read_by_rank(inputs, elements.carrier);
  std::byte* out = call.write(outputs, elements.carrier);
  call.add([=, share = elements.count_of(outputs)](sennit_group* group, sennit_request** request) {
    return elements.with_op(group, [&](sennit_op op) {
      return sennit_reduce_scatter(group, in, out, share, elements.type, op, 0, request);
    });
  });
}

}  // namespace

Backend::Started Backend::allreduce_coalesced(Tensors& tensors, const c10d::AllreduceCoalescedOptions& options) {
  Call call(*membership_, "sennit:all_reduce_coalesced", c10d::OpType::ALLREDUCE_COALESCED, options);
  for_each_run(tensors, [&](size_t first, size_t length) {
    add_all_reduce(call, {&tensors[first], length}, options.reduceOp);
  });
  return call.start(tensors);
}

// `outputs` has a list for each rank, which gets that rank's inputs.
Backend::Started Backend::allgather_coalesced(TensorLists& outputs, Tensors& inputs,
                                              const c10d::AllgatherOptions& options) {
  Call call(*membership_, "sennit:all_gather_coalesced", c10d::OpType::ALLGATHER_COALESCED, options);
  call.require(std::ssize(outputs) == size_, "there must be a list of outputs for each of the ", size_, " ranks");
  Tensors all;
  for (const Tensors& of_rank : outputs) {
    call.require(of_rank.size() == inputs.size(), "each list of outputs must be as long as the list of inputs");
    all.insert(all.end(), of_rank.begin(), of_rank.end());
  }
  for (size_t index = 0; index < inputs.size(); ++index) {
    Tensors column;
    for (const Tensors& of_rank : outputs) column.push_back(of_rank[index]);
    add_all_gather(call, *membership_, column, true, inputs[index]);
  }
  if (size_ > 1) call.job.lists = outputs;
  return call.start(all);
}

Backend::Started Backend::allgather_into_tensor_coalesced(Tensors& outputs, Tensors& inputs,
                                                          const c10d::AllgatherOptions& options) {
  Call call(*membership_, "sennit:all_gather_coalesced", c10d::OpType::COALESCED, options);
  require_wholes_of(call, *membership_, outputs, inputs);
  for_each_run(outputs, [&](size_t first, size_t length) {
    if (length == 1) return add_all_gather(call, *membership_, outputs[first], false, inputs[first]);
    add_packed_all_gather(call, {&outputs[first], length}, {&inputs[first], length});
  });
  return call.start(outputs);
}

Backend::Started Backend::reduce_scatter_tensor_coalesced(Tensors& outputs, Tensors& inputs,
                                                          const c10d::ReduceScatterOptions& options) {
  Call call(*membership_, "sennit:reduce_scatter_coalesced", c10d::OpType::COALESCED, options);
  require_wholes_of(call, *membership_, inputs, outputs);
  for_each_run(inputs, [&](size_t first, size_t length) {
    if (length == 1)
      return add_reduce_scatter(call, *membership_, outputs[first], inputs[first], false, options.reduceOp);
    add_packed_reduce_scatter(call, {&outputs[first], length}, {&inputs[first], length}, options.reduceOp);
  });
  return call.start(outputs);
}

}  // namespace sennit::pytorch
