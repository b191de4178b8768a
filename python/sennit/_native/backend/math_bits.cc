#include "math_bits.h"

#include <ATen/native/MathBitsFallback.h>

#include <algorithm>
#include <torch/csrc/distributed/c10d/ProcessGroup.hpp>

namespace sennit::pytorch {
namespace {

bool is_sennit_group(const c10::IValue& argument) {
  if (!argument.isCustomClass() ||
      *argument.type() != *c10::getCustomClassType<c10::intrusive_ptr<c10d::ProcessGroup>>()) {
    return false;
  }
  auto group = argument.toCustomClass<c10d::ProcessGroup>();
  std::vector<c10::Device> devices = group->getDeviceTypes();
  // A debugging wrapper gives the name of what it wraps.
  return std::ranges::any_of(devices, &c10::Device::is_cpu) &&
         group->getBackend(at::kCPU)->getBackendName() == "sennit";
}

bool holds_other_device(const c10::IValue& argument) {
  if (argument.isList()) return std::ranges::any_of(argument.toListRef(), holds_other_device);
  return argument.isTensor() && argument.toTensor().defined() && !argument.toTensor().is_cpu();
}

template <c10::DispatchKey kBit>
struct Copying final : at::native::MathOpFallback {
  Copying() : MathOpFallback(kBit, c10::toString(kBit)) {}
  bool is_bit_set(const at::Tensor& tensor) override { return tensor.key_set().has(kBit); }
};

template <c10::DispatchKey kBit>
void dispatch_view(const c10::OperatorHandle& op, c10::DispatchKeySet keys, torch::jit::Stack* stack) {
  auto arguments = torch::jit::last(*stack, op.schema().arguments().size());
  if (std::ranges::any_of(arguments, is_sennit_group) && std::ranges::none_of(arguments, holds_other_device)) {
    op.redispatchBoxed(keys & c10::DispatchKeySet(c10::DispatchKeySet::FULL_AFTER, kBit), stack);
  } else {
    Copying<kBit>().fallback_impl(op, keys, stack);
  }
}

template <c10::DispatchKey kBit>
void register_kernels() {
  // Never destroyed, which would take its kernels away.
  static auto* library = new torch::Library(torch::Library::IMPL, "c10d", kBit, __FILE__, __LINE__);
  c10::Dispatcher& dispatcher = c10::Dispatcher::singleton();
  for (const c10::OperatorName& name : dispatcher.getAllOpNames()) {
    std::optional<c10::OperatorHandle> op =
        name.name.starts_with("c10d::") ? dispatcher.findSchema(name) : std::nullopt;
    if (!op || op->hasKernelForDispatchKey(kBit)) continue;
    library->impl(c10::toString(name).c_str(), torch::CppFunction::makeFromBoxedFunction<dispatch_view<kBit>>());
  }
}

}  // namespace

void pass_math_bits_through() {
  register_kernels<c10::DispatchKey::Negative>();
  register_kernels<c10::DispatchKey::Conjugate>();
}

}  // namespace sennit::pytorch
