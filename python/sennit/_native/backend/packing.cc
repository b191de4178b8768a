#include "packing.h"

#include <algorithm>
#include <cstring>

#include "c_api_internal.h"
#include "errors.h"
#include "streams.h"

namespace sennit::pytorch {
namespace {

// Calls `visit` with each tensor and its elements in `flat`, which have a row for each part.
template <class Visit>
void for_each_piece(const at::Tensor& flat, at::TensorList tensors, int64_t parts, const Visit& visit) {
  at::Tensor rows = flat.view({parts, flat.numel() / parts});
  int64_t offset = 0;
  for (const at::Tensor& tensor : tensors) {
    if (tensor.numel() > 0) visit(tensor, rows.narrow(1, offset, tensor.numel() / parts));
    offset += tensor.numel() / parts;
  }
}

// An expanded tensor has one element for many places, which will do if the result is the same in all of them.
void store(const at::Tensor& target, const at::Tensor& result, const char* call) {
  at::Tensor distinct = target;
  at::Tensor values = result;
  for (int64_t axis = 0; axis < target.dim(); ++axis) {
    if (target.stride(axis) != 0 || target.size(axis) == 1) continue;
    distinct = distinct.narrow(axis, 0, 1);
    values = values.narrow(axis, 0, 1);
  }
  if (values.numel() < result.numel()) {
    at::Tensor repeated = values.expand_as(result).contiguous().cpu();
    at::Tensor whole = result.contiguous().cpu();
    TORCH_CHECK_VALUE(std::memcmp(repeated.const_data_ptr(), whole.const_data_ptr(), whole.nbytes()) == 0, call,
                      ": the output is an expanded tensor, which cannot hold this result; pass a clone of it");
  }
  distinct.copy_(values);
}

std::vector<sennit_internal_piece> pieces_of(at::TensorList tensors, int64_t parts) {
  std::vector<sennit_internal_piece> pieces;
  for (int64_t part = 0; part < parts; ++part) {
    for (const at::Tensor& tensor : tensors) {
      uint64_t bytes = tensor.nbytes() / parts;
      // The caller has asked for the mutable data of those that are written.
      auto* data = static_cast<std::byte*>(const_cast<void*>(tensor.const_data_ptr()));
      if (bytes > 0) pieces.push_back({data + part * bytes, bytes});
    }
  }
  return pieces;
}

}  // namespace

// PyTorch would launch a copy for each tensor.
bool Packing::suits_one_launch(at::TensorList tensors) const {
  auto plain = [&](const at::Tensor& tensor) { return is_plain(tensor, flat.scalar_type()); };
  return lender && flat.numel() > 0 && tensors.size() > 1 && std::ranges::all_of(tensors, plain);
}

void Packing::pack(at::TensorList tensors) const {
  if (suits_one_launch(tensors)) {
    std::vector<sennit_internal_piece> pieces = pieces_of(tensors, parts);
    void* stream = current_stream(flat.device()).native_handle();
    return check(sennit_internal_pack(lender.get(), flat.get_device(), stream, pieces.data(), pieces.size(),
                                      flat.mutable_data_ptr()),
                 call);
  }
  for_each_piece(flat, tensors, parts, [&](const at::Tensor& tensor, const at::Tensor& piece) {
    parts == 1 ? piece.view(tensor.sizes()).copy_(tensor) : piece.copy_(tensor.reshape(piece.sizes()));
  });
}

void Packing::unpack(at::TensorList tensors) const {
  if (suits_one_launch(tensors)) {
    std::vector<sennit_internal_piece> pieces = pieces_of(tensors, parts);
    void* stream = current_stream(flat.device()).native_handle();
    return check(sennit_internal_unpack(lender.get(), flat.get_device(), stream, pieces.data(), pieces.size(),
                                        flat.const_data_ptr()),
                 call);
  }
  for_each_piece(flat, tensors, parts, [&](const at::Tensor& target, const at::Tensor& piece) {
    store(target, piece.reshape(target.sizes()), call);
  });
}

}  // namespace sennit::pytorch
