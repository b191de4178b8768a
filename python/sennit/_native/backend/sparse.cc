// The all-reduce of sparse tensors: every rank gathers all entries, and adds those that coincide.
#include <c10/util/hash.h>

#include "backend.h"
#include "call.h"
#include "elements.h"
#include "errors.h"

namespace sennit::pytorch {
namespace {

// Blocks, so that the gathers that depend on it keep their place among the group's collectives.
std::vector<int64_t> entries_of_ranks(Backend& backend, const at::Tensor& mine, const c10d::AllreduceOptions& options,
                                      const char* call) {
  size_t kind = c10::get_hash(mine.sizes().vec(), mine.sparse_dim(), static_cast<int>(mine.scalar_type()),
                              static_cast<int>(options.reduceOp.op_));
  at::Tensor told = at::tensor({mine._nnz(), static_cast<int64_t>(kind)}, at::kLong);
  at::Tensor heard = at::empty({backend.getSize(), 2}, at::kLong);
  backend._allgather_base(heard, told, {.timeout = options.timeout, .asyncOp = false})->wait();
  auto rows = heard.accessor<int64_t, 2>();
  std::vector<int64_t> entries;
  for (int rank = 0; rank < backend.getSize(); ++rank) {
    if (rows[rank][1] != rows[0][1]) {
      raise(SENNIT_MISMATCH, call, c10::str("rank 0 and rank ", rank, " disagree on the shape, type or reduction"));
    }
    entries.push_back(rows[rank][0]);
  }
  return entries;
}

// The first dimension of `mine`, and of the result, counts entries.
at::Tensor add_gather_of_entries(Call& call, const at::Tensor& mine, const std::vector<int64_t>& entries) {
  Elements elements = Elements::to_move(mine.scalar_type());
  std::vector<int64_t> sizes = mine.sizes().vec();
  uint64_t per_entry = c10::multiply_integers(mine.sizes().slice(1)) * elements.lanes;
  std::vector<uint64_t> shares;
  shares.reserve(entries.size());
  for (int64_t count : entries) shares.push_back(count * per_entry);
  sizes[0] = c10::sum_integers(entries);
  at::Tensor all = call.scratch(sizes, elements.carrier);
  const void* in = call.read(mine, elements.carrier);
  call.add([=, out = all.mutable_data_ptr()](sennit_group* group, sennit_request** request) {
    return sennit_all_gather_v(group, in, out, shares.data(), elements.type, 0, request);
  });
  return all;
}

}  // namespace

Backend::Started Backend::allreduce_sparse(Tensors& tensors, const c10d::AllreduceOptions& options) {
  Call call(*membership_, "sennit:sparse_all_reduce", c10d::OpType::_ALLREDUCE_SPARSE, options);
  const at::Tensor& tensor = call.only(tensors);
  call.require_device(tensor);
  if (!tensor.is_sparse()) return allreduce(tensors, options);
  bool averages = options.reduceOp.op_ == c10d::ReduceOp::AVG && (tensor.is_floating_point() || tensor.is_complex());
  call.require(averages || options.reduceOp.op_ == c10d::ReduceOp::SUM,
               "sparse tensors have only ReduceOp.SUM, and AVG for floats; use to_dense()");

  Unobserved unobserved;
  at::Tensor mine = tensor.coalesce();
  std::vector<int64_t> entries = entries_of_ranks(*this, mine, options, call.job.title);
  at::Tensor indices = add_gather_of_entries(call, mine._indices().t(), entries);
  at::Tensor values = add_gather_of_entries(call, mine._values(), entries);
  // The result gets new memory, which the caching allocator will take to be in use only on the stream that made it.
  call.job.landing = call.job.stream;
  call.job.copies.emplace_back([=, ranks = size_] {
    at::Tensor sum = at::_sparse_coo_tensor_unsafe(indices.t(), values, tensor.sizes(), tensor.options()).coalesce();
    if (averages) sum._values().div_(ranks);
    tensor.copy_(sum);
  });
  return call.start(tensors);
}

}  // namespace sennit::pytorch
