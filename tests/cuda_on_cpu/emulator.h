#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

// Runs the CUDA kernels' own per-thread code on the CPU. Their threads never cooperate, so one runs after another.
// Link $(CUDA_ON_CPU_OBJECTS), which needs nothing else.
namespace sennit::cuda::emulator {

// Asked before every access: where the CPU finds these bytes of a kernel's address space. It may throw or abort.
using Translate = void* (*)(void* user, uint64_t address, size_t bytes, bool writes);

struct Launch {
  unsigned blocks = 1;
  unsigned threads = 1;             // in a block
  const void* arguments = nullptr;  // a kernel has one parameter, so this is cuLaunchKernel's kernelParams[0]
  Translate translate = nullptr;    // null: addresses are the CPU's own
  void* user = nullptr;
};

struct Kernel {
  std::string_view name;
  size_t argument_bytes;
  void (*run_thread)(const void* arguments, unsigned blocks, unsigned block, unsigned thread);
};

std::span<const Kernel> all_kernels();

// Null if there is none of that name.
const Kernel* find_kernel(std::string_view name);

// These throw std::runtime_error for what a GPU would refuse: a misaligned access, or a block of the wrong size.
void run(const Kernel& kernel, const Launch& launch);
void run_block(const Kernel& kernel, const Launch& launch, unsigned block);

}  // namespace sennit::cuda::emulator
