#include "call.h"

#include <algorithm>
#include <cstring>

namespace sennit::pytorch {
namespace {

// In bytes, from its first element to past its last.
uint64_t reach_of(const at::Tensor& tensor) {
  if (tensor.numel() == 0) return 0;
  int64_t elements = 1;
  for (int64_t axis = 0; axis < tensor.dim(); ++axis) elements += (tensor.size(axis) - 1) * tensor.stride(axis);
  return elements * tensor.itemsize();
}

Use use_of(const at::Tensor& tensor, bool writes, bool by_engine) {
  // Asking for mutable data gives a copy-on-write tensor memory of its own.
  auto begin = reinterpret_cast<uintptr_t>(writes ? tensor.mutable_data_ptr() : tensor.const_data_ptr());
  return {begin, begin + reach_of(tensor), writes, by_engine};
}

bool is_plain(const at::Tensor& tensor, at::ScalarType carrier) {
  return tensor.scalar_type() == carrier && tensor.is_contiguous() && !tensor.is_conj() && !tensor.is_neg();
}

// Calls `visit` with each tensor and its piece of `flat`.
template <class Visit>
void for_each_piece(const at::Tensor& flat, at::TensorList tensors, const Visit& visit) {
  int64_t offset = 0;
  for (const at::Tensor& tensor : tensors) {
    if (tensor.numel() > 0) visit(tensor, flat.narrow(0, offset, tensor.numel()).view(tensor.sizes()));
    offset += tensor.numel();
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
    at::Tensor repeated = values.expand_as(result).contiguous();
    TORCH_CHECK_VALUE(std::memcmp(repeated.const_data_ptr(), result.const_data_ptr(), result.nbytes()) == 0, call,
                      ": the output is an expanded tensor, which cannot hold this result; pass a clone of it");
  }
  distinct.copy_(values);
}

}  // namespace

Call::Call(Membership& membership, const char* title, c10d::OpType type, Role role) : membership_(membership) {
  membership.require_this_process();
  job.title = title;
  job.type = type;
  job.role = role;
  if (job.is_point_to_point()) job.timeout = 0;
}

void Call::require_rank(int64_t rank, const char* what) const {
  require(rank >= 0 && rank < membership_.size(), "the ", what, " ", rank, " is not a rank of this group; use 0 to ",
          membership_.size() - 1);
}

void Call::require_cpu(const at::Tensor& tensor) const {
  require(tensor.defined(), "a tensor is undefined");
  require(tensor.is_cpu(), "the sennit backend serves CPU tensors, and this one is on ", tensor.device(),
          "; move it, or give the group a backend for each device, as in \"cpu:sennit,cuda:nccl\"");
}

void Call::require_dense(const at::Tensor& tensor) const {
  require_cpu(tensor);
  require(tensor.layout() == at::kStrided && !tensor.is_nested() && tensor.has_storage(),
          "this call takes dense tensors only; use to_dense()");
  require(tensor.numel() == 0 ||
              tensor.storage_offset() * tensor.itemsize() + reach_of(tensor) <= tensor.storage().nbytes(),
          "a tensor's storage has been freed or shrunk");
}

void Call::require_dtype(at::TensorList tensors, const at::Tensor& like) const {
  for (const at::Tensor& tensor : tensors) {
    require(tensor.scalar_type() == like.scalar_type(), "the tensors must have one type, but there are ",
            like.scalar_type(), " and ", tensor.scalar_type());
  }
}

void Call::require_one_per_rank(at::TensorList tensors) const {
  require(std::ssize(tensors) == membership_.size(), "the list must have a tensor for each of the ", membership_.size(),
          " ranks, but has ", tensors.size());
}

void Call::make_way_for(const Use& use) {
  if (job.role == Role::kCollective) membership_.make_way_for(use);
}

std::optional<std::byte*> Call::use_directly(at::TensorList tensors, at::ScalarType carrier, bool writes,
                                             uintptr_t in_place_at) {
  for (const at::Tensor& tensor : tensors) require_dense(tensor);
  Use whole{.writes = writes};
  for (const at::Tensor& tensor : tensors) {
    if (tensor.numel() == 0) continue;
    Use use = use_of(tensor, writes, true);
    if (!is_plain(tensor, carrier) || (whole.end != 0 && whole.end != use.begin)) return std::nullopt;
    if (whole.end == 0) whole.begin = use.begin;
    whole.end = use.end;
  }
  bool in_place = in_place_at != 0 && whole.begin == in_place_at && !job.uses.empty() && !job.uses.back().writes;
  auto clashes = [&](const Use& other) { return other.by_engine && other.clashes_with(whole); };
  if (std::any_of(job.uses.begin(), job.uses.end() - (in_place ? 1 : 0), clashes)) return std::nullopt;

  make_way_for(whole);
  job.uses.push_back(whole);
  for (const at::Tensor& tensor : tensors) job.memory.push_back(tensor.storage());
  return reinterpret_cast<std::byte*>(whole.begin);
}

at::Tensor Call::scratch(at::IntArrayRef sizes, at::ScalarType dtype) {
  Unobserved unobserved;
  at::Tensor made = at::empty(sizes, at::TensorOptions(dtype).device(at::kCPU));
  job.memory.push_back(made.storage());
  return made;
}

at::Tensor Call::flat_like(at::TensorList tensors, at::ScalarType carrier) {
  int64_t count = 0;
  for (const at::Tensor& tensor : tensors) count += tensor.numel();
  return scratch({count}, carrier);
}

void Call::copy_in(at::TensorList tensors, const at::Tensor& flat) {
  for (const at::Tensor& tensor : tensors) make_way_for(use_of(tensor, false, false));
  Unobserved unobserved;
  for_each_piece(flat, tensors, [](const at::Tensor& tensor, const at::Tensor& piece) { piece.copy_(tensor); });
}

void Call::copy_out_later(const at::Tensor& flat, at::TensorList tensors) {
  // Views of our own keep the result going to this memory, whatever the script does to its tensors meanwhile.
  std::vector<at::Tensor> targets;
  for (const at::Tensor& tensor : tensors) {
    Use use = use_of(tensor, true, false);
    make_way_for(use);
    job.uses.push_back(use);
    Unobserved unobserved;
    targets.push_back(tensor.alias());
  }
  job.copies.emplace_back([flat, targets = std::move(targets), call = job.title] {
    for_each_piece(flat, targets,
                   [&](const at::Tensor& target, const at::Tensor& piece) { store(target, piece, call); });
  });
}

const std::byte* Call::read(at::TensorList tensors, at::ScalarType carrier) {
  if (std::optional<std::byte*> direct = use_directly(tensors, carrier, false, 0)) return *direct;
  at::Tensor flat = flat_like(tensors, carrier);
  copy_in(tensors, flat);
  return static_cast<const std::byte*>(flat.const_data_ptr());
}

std::byte* Call::write(at::TensorList tensors, at::ScalarType carrier, uintptr_t in_place_at) {
  if (std::optional<std::byte*> direct = use_directly(tensors, carrier, true, in_place_at)) return *direct;
  at::Tensor flat = flat_like(tensors, carrier);
  copy_out_later(flat, tensors);
  return static_cast<std::byte*>(flat.mutable_data_ptr());
}

std::byte* Call::update(const at::Tensor& tensor, at::ScalarType carrier) {
  if (std::optional<std::byte*> direct = use_directly(tensor, carrier, true, 0)) return *direct;
  at::Tensor flat = flat_like(tensor, carrier);
  copy_in(tensor, flat);
  copy_out_later(flat, tensor);
  return static_cast<std::byte*>(flat.mutable_data_ptr());
}

c10::intrusive_ptr<Work> Call::start(std::vector<at::Tensor> results) {
  require(!job.requests.empty(), "the list of tensors is empty");
  job.results = std::move(results);
  return membership_.start(std::move(job));
}

}  // namespace sennit::pytorch
