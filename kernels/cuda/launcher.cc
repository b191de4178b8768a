#include "kernels/cuda/launcher.h"

#include "base/error.h"
#include "kernels/cuda/access.h"
#include "kernels/cuda/image.h"

namespace sennit::cuda {
namespace {

[[noreturn]] void fail_to_load(Result result) {
  Device device = 0;
  int major = 0;
  int minor = 0;
  int version = 0;
  driver().cuCtxGetDevice.attempt(&device);
  driver().cuDeviceGetAttribute.attempt(&major, kComputeMajor, device);
  driver().cuDeviceGetAttribute.attempt(&minor, kComputeMinor, device);
  driver().cuDriverGetVersion.attempt(&version);
  fail(Fault::kSystem,
       "cannot load sennit's CUDA kernels: {}. They need compute capability 8.0 or more, and a driver as new as the "
       "nvcc that built them; this GPU has {}.{} and its driver is for CUDA {}.{}. For an older driver, build with "
       "NVCC set to an nvcc of its version",
       describe(result), major, minor, version / 1000, version % 1000 / 10);
}

OwnedModule load_module(Context context) {
  if (!has_kernels()) {
    fail(Fault::kSystem,
         "this sennit was built without nvcc, so it has no CUDA kernels. Run `make deps-cuda` in its checkout, then "
         "build or install it again");
  }
  const ContextScope scope(context);
  Module module = nullptr;
  if (const Result result = driver().cuModuleLoadData.attempt(&module, kernel_image()); result != kSuccess) {
    fail_to_load(result);
  }
  return {module, Release{context}};
}

}  // namespace

bool has_kernels() { return kernel_image() != nullptr; }

Launcher::Launcher(Context context, unsigned blocks)
    : Dispatcher(blocks),
      context_(context),
      module_(load_module(context)),
      table_(allocate_device(context, kMostInputs * sizeof(Address))),
      table_is_free_(make_event(context)) {
  const ContextScope scope(context);
  // Under lazy loading this is what loads a function, and it may wait for kernels that are running.
  for (const char* name : kernel_names()) {
    const Result result = driver().cuModuleGetFunction.attempt(&functions_.emplace_back(), module_.get(), name);
    if (result != kSuccess) fail_to_load(result);
  }
}

void Launcher::launch(size_t kernel, unsigned blocks, const void* arguments, Stream stream) const {
  const ContextScope scope(context_);
  void* parameter = const_cast<void*>(arguments);
  driver().cuLaunchKernel(functions_[kernel], blocks, 1, 1, kThreads, 1, 1, 0, stream, &parameter, nullptr);
}

// An event that was never recorded counts as reached.
Address Launcher::borrow_table(Stream stream) const {
  const ContextScope scope(context_);
  driver().cuStreamWaitEvent(stream, table_is_free_.get(), 0);
  return address_of(table_.get());
}

void Launcher::return_table(Stream stream) const {
  const ContextScope scope(context_);
  driver().cuEventRecord(table_is_free_.get(), stream);
}

}  // namespace sennit::cuda
