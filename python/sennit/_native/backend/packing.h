#pragma once

#include <ATen/ATen.h>

#include <memory>

#include "sennit.h"

namespace sennit::pytorch {

// Whether its memory is an array of `carrier`.
inline bool is_plain(const at::Tensor& tensor, at::ScalarType carrier) {
  return tensor.scalar_type() == carrier && tensor.is_contiguous() && !tensor.is_conj() && !tensor.is_neg();
}

// Copies between tensors and `flat`, which holds their elements in the order of their indices. On a GPU the copies are
// queued in the current stream.
struct Packing {
  at::Tensor flat;
  // Each tensor is cut into so many equal parts. `flat` holds all first parts, then all second parts, and so on.
  int64_t parts = 1;
  const char* call = nullptr;            // for errors
  std::shared_ptr<sennit_group> lender;  // of the kernels that copy many tensors at once; null on the CPU

  void pack(at::TensorList tensors) const;
  void unpack(at::TensorList tensors) const;

 private:
  bool suits_one_launch(at::TensorList tensors) const;
};

}  // namespace sennit::pytorch
