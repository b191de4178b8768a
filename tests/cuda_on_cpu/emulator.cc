#include "tests/cuda_on_cpu/emulator.h"

#include <algorithm>
#include <cstring>
#include <stdexcept>
#include <string>

#include "kernels/cuda/abi.h"
#include "kernels/cuda/catalog.h"
#include "kernels/float_mode.h"

namespace sennit::cuda::emulator {
namespace {

thread_local const Launch* running = nullptr;

void* reach(Address address, size_t bytes, bool writes) {
  if (address % bytes != 0) {
    throw std::runtime_error("misaligned address: a kernel " + std::string(writes ? "wrote " : "read ") +
                             std::to_string(bytes) + " bytes at " + std::to_string(address));
  }
  return running->translate != nullptr ? running->translate(running->user, address, bytes, writes)
                                       : pointer_to(address);
}

struct CheckedMemory {
  template <class Value>
  [[gnu::noinline]] static Value load(Address from) {
    Value value;
    std::memcpy(&value, reach(from, sizeof value, false), sizeof value);
    return value;
  }

  template <class Value>
  [[gnu::noinline]] static void store(Address to, Value value) {
    std::memcpy(reach(to, sizeof value, true), &value, sizeof value);
  }
};

template <class Code>
void run_thread(const void* arguments, unsigned blocks, unsigned block, unsigned thread) {
  static_assert(sizeof(typename Code::Arguments) <= 4096, "more than a launch can carry");
  Code::template run<CheckedMemory>(*static_cast<const typename Code::Arguments*>(arguments), {blocks, block, thread});
}

#define SENNIT_KERNEL(symbol, ...) {#symbol, sizeof(__VA_ARGS__::Arguments), run_thread<__VA_ARGS__>},
constexpr Kernel kKernels[] = {SENNIT_CUDA_KERNELS(SENNIT_KERNEL)};

// A GPU's arithmetic does not depend on the host thread's mode.
struct DefaultFloatMode {
  DefaultFloatMode() { kernels::set_float_mode(kernels::kDefaultFloatMode); }
  ~DefaultFloatMode() { kernels::set_float_mode(before); }
  kernels::FloatMode before = kernels::float_mode();
};

}  // namespace

std::span<const Kernel> all_kernels() { return kKernels; }

const Kernel* find_kernel(std::string_view name) {
  const Kernel* found = std::ranges::find(kKernels, name, &Kernel::name);
  return found == std::end(kKernels) ? nullptr : found;
}

void run_block(const Kernel& kernel, const Launch& launch, unsigned block) {
  if (launch.threads != kThreads)
    throw std::runtime_error("a block must have " + std::to_string(kThreads) + " threads");
  const DefaultFloatMode mode;
  running = &launch;
  for (unsigned thread = 0; thread < kThreads; ++thread)
    kernel.run_thread(launch.arguments, launch.blocks, block, thread);
}

void run(const Kernel& kernel, const Launch& launch) {
  if (launch.blocks == 0) throw std::runtime_error("a grid must have a block");
  for (unsigned block = 0; block < launch.blocks; ++block) run_block(kernel, launch, block);
}

}  // namespace sennit::cuda::emulator
