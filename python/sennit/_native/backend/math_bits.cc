#include "math_bits.h"

#include <ATen/native/MathBitsFallback.h>

#include <algorithm>
#include <torch/csrc/distributed/c10d/ProcessGroup.hpp>

namespace sennit::pytorch {
namespace {

bool is_served_by_sennit(const c10::IValue& argument, c10::DeviceType type) {
  if (!argument.isCustomClass() ||
      *argument.type() != *c10::getCustomClassType<c10::intrusive_ptr<c10d::ProcessGroup>>()) {
    return false;
  }
  auto group = argument.toCustomClass<c10d::ProcessGroup>();
  std::vector<c10::Device> devices = group->getDeviceTypes();
  // A debugging wrapper gives the name of what it wraps.
  return std::ranges::count(devices, type, &c10::Device::type) > 0 &&
         group->getBackend(type)->getBackendName() == "sennit";
}

// That of any tensor that is not on the CPU decides which of a group's backends is called.
c10::DeviceType device_type_of(c10::ArrayRef<c10::IValue> arguments) {
  for (const c10::IValue& argument : arguments) {
    c10::DeviceType type = argument.isList() ? device_type_of(argument.toListRef()) : at::kCPU;
    if (argument.isTensor() && argument.toTensor().defined()) type = argument.toTensor().device().type();
    if (type != at::kCPU) return type;
  }
  return at::kCPU;
}

template <c10::DispatchKey kBit>
struct Copying final : at::native::MathOpFallback {
  Copying() : MathOpFallback(kBit, c10::toString(kBit)) {}
  bool is_bit_set(const at::Tensor& tensor) override { return tensor.key_set().has(kBit); }
};

template <c10::DispatchKey kBit>
void dispatch_view(const c10::OperatorHandle& op, c10::DispatchKeySet keys, torch::jit::Stack* stack) {
  auto arguments = torch::jit::last(*stack, op.schema().arguments().size());
  c10::DeviceType type = device_type_of(arguments);
  if (std::ranges::any_of(arguments,
                          [&](const c10::IValue& argument) { return is_served_by_sennit(argument, type); })) {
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
