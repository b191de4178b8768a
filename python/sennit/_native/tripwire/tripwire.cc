// Tells Python of the first use of a tensor, whoever makes it: a script, TorchScript or C++ code.
//
// An armed tensor has a dispatch key above those of autograd and autocast, so the handler runs before anything has
// read the tensor or its version. Where PyTorch has the hook, asking for its storage's address trips the wire too.
#include <ATen/Parallel.h>
#include <ATen/ThreadLocalState.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <c10/core/impl/COWDeleter.h>
#include <torch/csrc/utils/pybind.h>
#include <torch/library.h>

#include <thread>
#include <vector>

namespace sennit::tripwire {
namespace {

// PyTorch keeps this key free of kernels of its own.
constexpr c10::DispatchKey kKey = c10::DispatchKey::TESTING_ONLY_GenericWrapper;

// Takes the tensor, or None if only a storage is known. Never freed, since tensors outlive the module.
pybind11::handle handler;

struct Keys : c10::TensorImpl {
  static c10::DispatchKeySet& of(const at::Tensor& tensor) { return tensor.unsafeGetTensorImpl()->*&Keys::key_set_; }
};

bool armed(const at::Tensor& tensor) { return tensor.defined() && tensor.key_set().has(kKey); }

template <class Storage>
concept HasAddressHook = requires(Storage& storage) {
  storage.clear_materializer();
};

template <class Storage>
void set_address_hook(Storage& storage, void (*hook)(c10::StorageImpl*)) {
  if constexpr (HasAddressHook<Storage>) {
    if (storage.data_ptr().get_deleter() == c10::impl::cow::cow_deleter) return;  // the hook is PyTorch's own
    storage.clear_materializer();
    if (hook != nullptr) storage.set_materializer(hook);
  }
}

void on_address_taken(c10::StorageImpl* storage) {
  if (c10::impl::tls_is_dispatch_key_excluded(kKey)) return;
  // The thread that waits for the loop may hold the interpreter's lock.
  TORCH_CHECK(!at::in_parallel_region(),
              "sennit: an extension took the address of a parameter or gradient inside a parallel loop while its "
              "value was pending; call sennit.flush() first, or run with --no-overlap");
  set_address_hook(*storage, nullptr);
  pybind11::gil_scoped_acquire interpreter;
  handler(pybind11::none());
}

void arm(const at::Tensor& tensor) {
  Keys::of(tensor) = tensor.key_set().add(kKey);
  set_address_hook(*tensor.storage().unsafeGetStorageImpl(), on_address_taken);
}

void disarm(const at::Tensor& tensor) {
  Keys::of(tensor) = tensor.key_set().remove(kKey);
  if (tensor.has_storage()) set_address_hook(*tensor.storage().unsafeGetStorageImpl(), nullptr);
}

bool has_own_memory(const at::Tensor& tensor) {
  return tensor.storage().data_ptr().get_deleter() == c10::GetAllocator(tensor.device().type())->raw_deleter();
}

void find_armed(const c10::IValue& argument, std::vector<at::Tensor>& found) {
  if (argument.isTensor()) {
    if (armed(argument.toTensor())) found.push_back(argument.toTensor());
  } else if (argument.isList()) {
    for (const c10::IValue& item : argument.toListRef()) find_armed(item, found);
  }
}

void on_operator(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  {
    std::vector<at::Tensor> found;
    for (const c10::IValue& argument : torch::jit::last(stack, op.schema().arguments().size())) {
      find_armed(argument, found);
    }
    pybind11::gil_scoped_acquire interpreter;
    for (const at::Tensor& tensor : found) {
      if (armed(tensor)) handler(tensor);
      // A shallow copy has inherited the key, and Python does not know it.
      disarm(tensor);
    }
  }
  op.callBoxed(stack);
}

const at::ThreadLocalState& state_of_a_new_thread() {
  static const auto* state = [] {
    at::ThreadLocalState* made = nullptr;
    std::thread([&] { made = new at::ThreadLocalState; }).join();
    made->set_grad_mode(false);
    return made;
  }();
  return *state;
}

// The use that trips a wire may be under autocast, inference mode, vmap, a tracer or a dispatch mode. None of them may
// reach the work done on its behalf; only the profiler does.
void run_without_modes(const pybind11::function& work, bool wired) {
  // NOLINTNEXTLINE(performance-unnecessary-copy-initialization): the guard replaces the original
  at::RecordFunctionTLS recorders = at::get_record_function_tls_();
  auto profiler = c10::ThreadLocalDebugInfo::current();
  at::ThreadLocalStateGuard fresh(state_of_a_new_thread());
  at::set_record_function_tls_(recorders);
  c10::ThreadLocalDebugInfo::_forceCurrentDebugInfo(profiler);
  c10::impl::ExcludeDispatchKeyGuard unwired(wired ? c10::DispatchKeySet() : c10::DispatchKeySet(kKey));
  work();
}

}  // namespace

TORCH_LIBRARY_IMPL(_, TESTING_ONLY_GenericWrapper, library) {
  library.fallback(torch::CppFunction::makeFromBoxedFunction<&on_operator>());
}

PYBIND11_MODULE(TORCH_EXTENSION_NAME, module) {
  module.def("set_handler", [](pybind11::function function) { handler = function.release(); });
  module.attr("sees_addresses_taken") = HasAddressHook<c10::StorageImpl>;
  module.def("has_own_memory", &has_own_memory);
  module.def("arm", &arm);
  module.def("disarm", &disarm);
  module.def("run_without_modes", &run_without_modes);
}

}  // namespace sennit::tripwire
