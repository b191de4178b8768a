#pragma once

#include "call.h"

// What coalesced.cc uses of collectives.cc. Each checks its tensors, and adds one request to the call.
namespace sennit::pytorch {

// Throws unless `whole` is of the type of `share`, and holds one like it for each rank.
void require_whole_of(const Call& call, const Membership& members, const at::Tensor& whole, const at::Tensor& share);

// `tensors` are of one type, and are reduced as one.
void add_all_reduce(Call& call, at::TensorList tensors, const c10d::ReduceOp& reduction);

// The list is one tensor with equal shares, or with `listed` a tensor for each rank.
void add_all_gather(Call& call, const Membership& members, at::TensorList outputs, bool listed,
                    const at::Tensor& input);
void add_reduce_scatter(Call& call, const Membership& members, const at::Tensor& output, at::TensorList inputs,
                        bool listed, const c10d::ReduceOp& reduction);

}  // namespace sennit::pytorch
