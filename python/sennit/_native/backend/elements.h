#pragma once

#include <array>
#include <optional>
#include <torch/csrc/distributed/c10d/Types.hpp>

#include "sennit.h"

namespace sennit::pytorch {

// How the engine sees the elements of a dtype, and what it does to them.
struct Elements {
  // Throws if that reduction makes no sense for the dtype.
  static Elements to_reduce(at::ScalarType dtype, const c10d::ReduceOp& reduction, const char* call);
  static Elements to_move(at::ScalarType dtype);

  at::ScalarType carrier;  // the tensors' own dtype, or a wider one that they are copied into
  sennit_type type = SENNIT_UINT8;
  uint64_t lanes = 1;  // the engine's elements in one of the carrier's
  sennit_op op = SENNIT_SUM;
  std::optional<std::array<std::byte, 8>> factor{};  // of a premultiplied sum

  uint64_t count_of(at::TensorList tensors) const {
    uint64_t count = 0;
    for (const at::Tensor& tensor : tensors) count += tensor.numel() * lanes;
    return count;
  }
  uint64_t bytes_of(uint64_t count) const { return count / lanes * c10::elementSize(carrier); }

  // Calls `post` with the engine's op.
  template <class Post>
  sennit_status with_op(sennit_group* group, const Post& post) const {
    if (!factor) return post(op);
    sennit_op made = 0;
    sennit_status status = sennit_op_create_premul_sum(group, factor->data(), type, &made);
    if (status != SENNIT_OK) return status;
    status = post(made);
    sennit_op_destroy(group, made);
    return status;
  }
};

}  // namespace sennit::pytorch
