// The collectives on dense tensors. Each checks all its arguments before anything starts.
#include "collectives.h"

#include <algorithm>
#include <numeric>

#include "backend.h"
#include "elements.h"

namespace sennit::pytorch {
namespace {

using c10d::OpType;
using Counts = std::vector<uint64_t>;

uintptr_t address(const std::byte* pointer) { return reinterpret_cast<uintptr_t>(pointer); }

Counts counts_of(at::TensorList tensors, const Elements& elements) {
  Counts counts;
  for (const at::Tensor& tensor : tensors) counts.push_back(elements.count_of(tensor));
  return counts;
}

Counts offsets_of(const Counts& counts) {
  Counts offsets(counts.size());
  std::exclusive_scan(counts.begin(), counts.end(), offsets.begin(), uint64_t{0});
  return offsets;
}

// How a whole is divided among the ranks.
struct Shares {
  uint64_t mine = 0;
  uint64_t my_offset = 0;
  Counts uneven;  // empty if all are equal
};

// `whole` is one tensor with equal shares, or with `listed` a tensor for each rank.
Shares shares_of(const Call& call, const Membership& group, at::TensorList whole, bool listed, const at::Tensor& share,
                 const Elements& elements) {
  uint64_t mine = elements.count_of(share);
  if (listed) {
    call.require_dtype(whole, share);
    call.require_one_per_rank(whole);
    call.require(whole[group.rank()].numel() == share.numel(), "this rank's tensor has ", share.numel(),
                 " elements, but its entry in the list has ", whole[group.rank()].numel());
    Counts counts = counts_of(whole, elements);
    if (std::ranges::count(counts, mine) < group.size()) return {mine, offsets_of(counts)[group.rank()], counts};
  } else {
    require_whole_of(call, group, whole[0], share);
  }
  return {mine, mine * group.rank(), {}};
}

// Only the root could know of other sizes.
Shares equal_shares_of(const Call& call, const Membership& members, at::TensorList whole, bool listed,
                       const at::Tensor& share, const Elements& elements) {
  Shares shares = shares_of(call, members, whole, listed, share, elements);
  call.require(shares.uneven.empty(), "the tensors of the list must be of one size; all_to_all takes uneven ones");
  return shares;
}

// `outputs` counts only at the root.
void add_gather(Call& call, const Membership& members, at::TensorList outputs, bool listed, const at::Tensor& input,
                int root) {
  Elements elements = Elements::to_move(input.scalar_type());
  const std::byte* in = call.read(input, elements.carrier);
  std::byte* out = nullptr;
  if (members.rank() == root) {
    Shares shares = equal_shares_of(call, members, outputs, listed, input, elements);
    out = call.write(outputs, elements.carrier, address(in) - elements.bytes_of(shares.my_offset));
  }
  call.add([=, count = elements.count_of(input)](sennit_group* group, sennit_request** request) {
    return sennit_gather(group, in, out, count, elements.type, root, 0, request);
  });
}

// Always the uneven form, since one rank cannot tell whether the others' pieces are equal too.
void add_all_to_all(Call& call, at::TensorList outputs, const Counts& received, at::TensorList inputs,
                    const Counts& sent, const Elements& elements) {
  const std::byte* in = call.read(inputs, elements.carrier);
  std::byte* out = call.write(outputs, elements.carrier, sent == received ? address(in) : 0);
  call.add([=, from = offsets_of(sent), to = offsets_of(received)](sennit_group* group, sennit_request** request) {
    return sennit_all_to_all_v(group, in, sent.data(), from.data(), out, received.data(), to.data(), elements.type, 0,
                               request);
  });
}

// Splits count rows. With none, the rows are divided equally.
Counts counts_by_splits(const Call& call, const at::Tensor& tensor, const std::vector<int64_t>& splits, int ranks,
                        const Elements& elements) {
  int64_t rows = tensor.dim() > 0 ? tensor.size(0) : 1;
  uint64_t row = rows > 0 ? elements.count_of(tensor) / rows : 0;
  if (splits.empty()) {
    call.require(rows % ranks == 0, rows, " rows cannot be divided equally among ", ranks, " ranks; give split sizes");
    return Counts(ranks, rows / ranks * row);
  }
  call.require(std::ssize(splits) == ranks, "there must be a split size for each of the ", ranks,
               " ranks, but there are ", splits.size());
  Counts counts;
  int64_t left = rows;
  for (int64_t split : splits) {
    left = split >= 0 && split <= left ? left - split : -1;
    counts.push_back(split * row);
  }
  call.require(left == 0, "the split sizes ", at::IntArrayRef(splits), " must be 0 or more and add up to the tensor's ",
               rows, " rows");
  return counts;
}

}  // namespace

void require_whole_of(const Call& call, const Membership& members, const at::Tensor& whole, const at::Tensor& share) {
  call.require_dtype(whole, share);
  call.require(whole.numel() == share.numel() * members.size(), "the larger tensor must have ", members.size(),
               " times the ", share.numel(), " elements of the smaller, but has ", whole.numel());
}

void add_all_reduce(Call& call, at::TensorList tensors, const c10d::ReduceOp& reduction) {
  Elements elements = Elements::to_reduce(tensors[0].scalar_type(), reduction, call.job.title);
  void* data = call.update(tensors, elements.carrier);
  call.add([=, count = elements.count_of(tensors)](sennit_group* group, sennit_request** request) {
    return elements.with_op(group, [&](sennit_op op) {
      return sennit_all_reduce(group, data, data, count, elements.type, op, 0, request);
    });
  });
}

void add_all_gather(Call& call, const Membership& members, at::TensorList outputs, bool listed,
                    const at::Tensor& input) {
  Elements elements = Elements::to_move(input.scalar_type());
  Shares shares = shares_of(call, members, outputs, listed, input, elements);
  const std::byte* in = call.read(input, elements.carrier);
  std::byte* out = call.write(outputs, elements.carrier, address(in) - elements.bytes_of(shares.my_offset));
  call.add([=](sennit_group* group, sennit_request** request) {
    if (shares.uneven.empty()) return sennit_all_gather(group, in, out, shares.mine, elements.type, 0, request);
    return sennit_all_gather_v(group, in, out, shares.uneven.data(), elements.type, 0, request);
  });
}

void add_reduce_scatter(Call& call, const Membership& members, const at::Tensor& output, at::TensorList inputs,
                        bool listed, const c10d::ReduceOp& reduction) {
  Elements elements = Elements::to_reduce(output.scalar_type(), reduction, call.job.title);
  Shares shares = shares_of(call, members, inputs, listed, output, elements);
  const std::byte* in = call.read(inputs, elements.carrier);
  std::byte* out = call.write(output, elements.carrier, address(in) + elements.bytes_of(shares.my_offset));
  call.add([=](sennit_group* group, sennit_request** request) {
    return elements.with_op(group, [&](sennit_op op) {
      if (shares.uneven.empty())
        return sennit_reduce_scatter(group, in, out, shares.mine, elements.type, op, 0, request);
      return sennit_reduce_scatter_v(group, in, out, shares.uneven.data(), elements.type, op, 0, request);
    });
  });
}

Backend::Started Backend::broadcast(Tensors& tensors, const c10d::BroadcastOptions& options) {
  Call call(*membership_, "sennit:broadcast", OpType::BROADCAST, options);
  const at::Tensor& tensor = call.only(tensors);
  call.require_rank(options.rootRank, "source");
  Elements elements = Elements::to_move(tensor.scalar_type());
  auto root = static_cast<int>(options.rootRank);
  // In place, the engine does not write at the root.
  auto* data = rank_ == root ? const_cast<std::byte*>(call.read(tensor, elements.carrier))
                             : call.write(tensor, elements.carrier);
  call.add([=, count = elements.count_of(tensor)](sennit_group* group, sennit_request** request) {
    return sennit_broadcast(group, data, data, count, elements.type, root, 0, request);
  });
  return call.start(tensors);
}

Backend::Started Backend::allreduce(Tensors& tensors, const c10d::AllreduceOptions& options) {
  Call call(*membership_, "sennit:all_reduce", OpType::ALLREDUCE, options);
  if (call.only(tensors).is_sparse()) return allreduce_sparse(tensors, options);
  add_all_reduce(call, tensors[0], options.reduceOp);
  return call.start(tensors);
}

Backend::Started Backend::reduce(Tensors& tensors, const c10d::ReduceOptions& options) {
  Call call(*membership_, "sennit:reduce", OpType::REDUCE, options);
  const at::Tensor& tensor = call.only(tensors);
  call.require_rank(options.rootRank, "destination");
  Elements elements = Elements::to_reduce(tensor.scalar_type(), options.reduceOp, call.job.title);
  auto root = static_cast<int>(options.rootRank);
  std::byte* out = rank_ == root ? call.update(tensor, elements.carrier) : nullptr;
  const std::byte* in = rank_ == root ? out : call.read(tensor, elements.carrier);
  call.add([=, count = elements.count_of(tensor)](sennit_group* group, sennit_request** request) {
    return elements.with_op(
        group, [&](sennit_op op) { return sennit_reduce(group, in, out, count, elements.type, op, root, 0, request); });
  });
  return call.start(tensors);
}

Backend::Started Backend::allgather(TensorLists& outputs, Tensors& inputs, const c10d::AllgatherOptions& options) {
  Call call(*membership_, "sennit:all_gather", OpType::ALLGATHER, options);
  add_all_gather(call, *membership_, call.only(outputs), true, call.only(inputs));
  return call.start(outputs[0]);
}

Backend::Started Backend::_allgather_base(at::Tensor& output, at::Tensor& input,
                                          const c10d::AllgatherOptions& options) {
  Call call(*membership_, "sennit:all_gather", OpType::_ALLGATHER_BASE, options);
  add_all_gather(call, *membership_, output, false, input);
  return call.start({output});
}

Backend::Started Backend::reduce_scatter(Tensors& outputs, TensorLists& inputs,
                                         const c10d::ReduceScatterOptions& options) {
  Call call(*membership_, "sennit:reduce_scatter", OpType::REDUCE_SCATTER, options);
  add_reduce_scatter(call, *membership_, call.only(outputs), call.only(inputs), true, options.reduceOp);
  return call.start(outputs);
}

Backend::Started Backend::_reduce_scatter_base(at::Tensor& output, at::Tensor& input,
                                               const c10d::ReduceScatterOptions& options) {
  Call call(*membership_, "sennit:reduce_scatter", OpType::_REDUCE_SCATTER_BASE, options);
  add_reduce_scatter(call, *membership_, output, input, false, options.reduceOp);
  return call.start({output});
}

Backend::Started Backend::gather(TensorLists& outputs, Tensors& inputs, const c10d::GatherOptions& options) {
  Call call(*membership_, "sennit:gather", OpType::GATHER, options);
  call.require_rank(options.rootRank, "destination");
  Tensors gathered = rank_ == options.rootRank ? call.only(outputs) : Tensors();
  add_gather(call, *membership_, gathered, true, call.only(inputs), static_cast<int>(options.rootRank));
  return call.start(gathered);
}

Backend::Started Backend::gather_into_tensor(at::Tensor& output, at::Tensor& input,
                                             const c10d::GatherOptions& options) {
  Call call(*membership_, "sennit:gather", OpType::GATHER, options);
  call.require_rank(options.rootRank, "destination");
  add_gather(call, *membership_, output, false, input, static_cast<int>(options.rootRank));
  return call.start({output});
}

Backend::Started Backend::scatter(Tensors& outputs, TensorLists& inputs, const c10d::ScatterOptions& options) {
  Call call(*membership_, "sennit:scatter", OpType::SCATTER, options);
  const at::Tensor& output = call.only(outputs);
  call.require_rank(options.rootRank, "source");
  Elements elements = Elements::to_move(output.scalar_type());
  auto root = static_cast<int>(options.rootRank);
  const std::byte* in = nullptr;
  uintptr_t in_place_at = 0;
  if (rank_ == root) {
    Shares shares = equal_shares_of(call, *membership_, call.only(inputs), true, output, elements);
    in = call.read(inputs[0], elements.carrier);
    in_place_at = address(in) + elements.bytes_of(shares.my_offset);
  }
  std::byte* out = call.write(output, elements.carrier, in_place_at);
  call.add([=, count = elements.count_of(output)](sennit_group* group, sennit_request** request) {
    return sennit_scatter(group, in, out, count, elements.type, root, 0, request);
  });
  return call.start(outputs);
}

Backend::Started Backend::alltoall_base(at::Tensor& output, at::Tensor& input, std::vector<int64_t>& output_splits,
                                        std::vector<int64_t>& input_splits, const c10d::AllToAllOptions& options) {
  Call call(*membership_, "sennit:all_to_all", OpType::ALLTOALL_BASE, options);
  call.require_dtype(output, input);
  Elements elements = Elements::to_move(input.scalar_type());
  add_all_to_all(call, output, counts_by_splits(call, output, output_splits, size_, elements), input,
                 counts_by_splits(call, input, input_splits, size_, elements), elements);
  return call.start({output});
}

Backend::Started Backend::alltoall(Tensors& outputs, Tensors& inputs, const c10d::AllToAllOptions& options) {
  Call call(*membership_, "sennit:all_to_all", OpType::ALLTOALL, options);
  for (const Tensors* list : {&inputs, &outputs}) {
    call.require_one_per_rank(*list);
    call.require_dtype(*list, inputs[0]);
  }
  Elements elements = Elements::to_move(inputs[0].scalar_type());
  add_all_to_all(call, outputs, counts_of(outputs, elements), inputs, counts_of(inputs, elements), elements);
  return call.start(outputs);
}

// As in Gloo, it also waits for the collectives before it.
Backend::Started Backend::barrier(const c10d::BarrierOptions& options) {
  Call call(*membership_, "sennit:barrier", OpType::BARRIER, options);
  call.job.follows_all = true;
  call.add([](sennit_group* group, sennit_request** request) { return sennit_barrier(group, 0, request); });
  return call.start({});
}

}  // namespace sennit::pytorch
