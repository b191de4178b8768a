#pragma once

#include "membership.h"
#include "packing.h"

namespace sennit::pytorch {

// Makes a job out of tensors. The engine takes flat buffers that overlap only in its in-place forms. Tensors that are
// such a buffer are used where they lie, and all others go through a copy, in the order of their indices: so ranks need
// not agree on layouts. All tensors of a call are on one device.
class Call {
 public:
  // `options` is one of c10d's.
  template <class Options>
  Call(Membership& membership, const char* title, c10d::OpType type, const Options& options)
      : Call(membership, title, type, Role::kCollective) {
    job.waited_for_at_once = !options.asyncOp;
    if (options.timeout > kNoTimeout) job.timeout = to_seconds(options.timeout);
  }
  Call(Membership& membership, const char* title, c10d::OpType type, Role role);

  template <class... Words>
  void require(bool condition, const Words&... cause) const {
    TORCH_CHECK_VALUE(condition, job.title, ": ", cause...);
  }
  void require_rank(int64_t rank, const char* what) const;
  // The first tensor that these two see decides the call's device.
  void require_device(const at::Tensor& tensor);
  void require_dense(const at::Tensor& tensor);
  void require_dtype(at::TensorList tensors, const at::Tensor& like) const;
  void require_one_per_rank(at::TensorList tensors) const;

  // c10d passes lists, a relic of processes with several GPUs.
  template <class T>
  T& only(std::vector<T>& list) const {
    require(list.size() == 1, "each rank passes one tensor, not ", list.size(), "; use a coalesced call for several");
    return list.front();
  }

  // Each gives the tensors laid end to end, as elements of `carrier`. `in_place_at` is where the output must be if it
  // is to share memory with the input that was read last.
  const std::byte* read(at::TensorList tensors, at::ScalarType carrier);
  std::byte* write(at::TensorList tensors, at::ScalarType carrier, uintptr_t in_place_at = 0);
  std::byte* update(at::TensorList tensors, at::ScalarType carrier);

  // For tensors with an equal share for each rank. These give all of rank 0's shares, then rank 1's, and so on.
  const std::byte* read_by_rank(at::TensorList tensors, at::ScalarType carrier);
  std::byte* write_by_rank(at::TensorList tensors, at::ScalarType carrier);

  // In place of the engine's own buffer.
  at::Tensor scratch(at::IntArrayRef sizes, at::ScalarType dtype);

  void add(Job::Request request) { job.requests.push_back(std::move(request)); }
  c10::intrusive_ptr<Work> start(std::vector<at::Tensor> results);

  Job job;

 private:
  std::optional<std::byte*> use_directly(at::TensorList tensors, at::ScalarType carrier, bool writes,
                                         uintptr_t in_place_at);
  at::Tensor flat_like(at::TensorList tensors, at::ScalarType carrier);
  Packing packing_into(const at::Tensor& flat, int64_t parts);
  void copy_in(at::TensorList tensors, const at::Tensor& flat, int64_t parts = 1);
  void copy_out_later(const at::Tensor& flat, at::TensorList tensors, int64_t parts = 1);
  void make_way_for(const Use& use);

  Membership& membership_;
  std::optional<c10::Device> device_;
};

}  // namespace sennit::pytorch
