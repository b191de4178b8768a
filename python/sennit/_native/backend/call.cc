#include "call.h"

#include <c10/core/Event.h>

#include <algorithm>

#include "streams.h"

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

void Call::require_device(const at::Tensor& tensor) {
  require(tensor.defined(), "a tensor is undefined");
  const c10::Device device = tensor.device();
  if (device_)
    return require(device == *device_, "the tensors must be on one device, but are on ", *device_, " and ", device);
  require(device.is_cpu() || device.is_cuda(), "the sennit backend serves CPU and CUDA tensors, and this one is on ",
          device, "; move it, or give the group a backend for each device, as in \"cpu:sennit,xpu:xccl\"");
  device_ = device;
  if (device.is_cpu()) return;
  job.stream = current_stream(device);
  job.landing = landing_stream(device);
}

void Call::require_dense(const at::Tensor& tensor) {
  require_device(tensor);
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
  at::Tensor made = at::empty(sizes, at::TensorOptions(dtype).device(device_.value_or(at::kCPU)));
  job.memory.push_back(made.storage());
  return made;
}

at::Tensor Call::flat_like(at::TensorList tensors, at::ScalarType carrier) {
  int64_t count = 0;
  for (const at::Tensor& tensor : tensors) count += tensor.numel();
  return scratch({count}, carrier);
}

Packing Call::packing_into(const at::Tensor& flat, int64_t parts) {
  return {flat, parts, job.title, job.stream ? membership_.group() : nullptr};
}

void Call::copy_in(at::TensorList tensors, const at::Tensor& flat, int64_t parts) {
  for (const at::Tensor& tensor : tensors) make_way_for(use_of(tensor, false, false));
  Unobserved unobserved;
  try {
    packing_into(flat, parts).pack(tensors);
  } catch (const c10::DistBackendError&) {
    membership_.note_reported();  // a group that has failed lends no kernels
    throw;
  }
  if (!job.stream) return;
  // The copy is only queued. It ends before the job does, so a fence keeps later jobs from overtaking it.
  for (const at::Tensor& tensor : tensors) {
    job.uses.push_back(use_of(tensor, false, true));
    c10::impl::VirtualGuardImpl(at::kCUDA).recordDataPtrOnStream(tensor.storage().data_ptr(), *job.stream);
  }
}

void Call::copy_out_later(const at::Tensor& flat, at::TensorList tensors, int64_t parts) {
  // Views of our own keep the result going to this memory, whatever the script does to its tensors meanwhile.
  std::vector<at::Tensor> targets;
  for (const at::Tensor& tensor : tensors) {
    Use use = use_of(tensor, true, false);
    make_way_for(use);
    job.uses.push_back(use);
    Unobserved unobserved;
    targets.push_back(tensor.alias());
  }
  job.copies.emplace_back(
      [packing = packing_into(flat, parts), targets = std::move(targets)] { packing.unpack(targets); });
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

std::byte* Call::update(at::TensorList tensors, at::ScalarType carrier) {
  if (std::optional<std::byte*> direct = use_directly(tensors, carrier, true, 0)) return *direct;
  at::Tensor flat = flat_like(tensors, carrier);
  copy_in(tensors, flat);
  copy_out_later(flat, tensors);
  return static_cast<std::byte*>(flat.mutable_data_ptr());
}

const std::byte* Call::read_by_rank(at::TensorList tensors, at::ScalarType carrier) {
  for (const at::Tensor& tensor : tensors) require_dense(tensor);
  at::Tensor flat = flat_like(tensors, carrier);
  copy_in(tensors, flat, membership_.size());
  return static_cast<const std::byte*>(flat.const_data_ptr());
}

std::byte* Call::write_by_rank(at::TensorList tensors, at::ScalarType carrier) {
  for (const at::Tensor& tensor : tensors) require_dense(tensor);
  at::Tensor flat = flat_like(tensors, carrier);
  copy_out_later(flat, tensors, membership_.size());
  return static_cast<std::byte*>(flat.mutable_data_ptr());
}

c10::intrusive_ptr<Work> Call::start(std::vector<at::Tensor> results) {
  require(!job.requests.empty(), "the list of tensors is empty");
  job.results = std::move(results);
  if (job.stream && !job.copies.empty()) {
    // The copies follow the caller's earlier work even if the engine has nothing to do, and ends at once.
    auto called = std::make_shared<c10::Event>(at::kCUDA);
    called->record(*job.stream);
    job.copies.emplace(job.copies.begin(), [called, landing = *job.landing] { called->block(landing); });
  }
  return membership_.start(std::move(job));
}

}  // namespace sennit::pytorch
