#pragma once

#include <string>

#include "perf/via/gpu_abi.h"

// The CUDA driver and NCCL, opened at run time. Calling one of their functions throws if it fails.
namespace sennit::perf::gpu {

template <class Library, class Signature>
struct Function;

template <class Library, class... Parameters>
struct Function<Library, int(Parameters...)> {
  const Library* library = nullptr;
  const char* name = nullptr;
  int (*unchecked)(Parameters...) = nullptr;

  explicit operator bool() const { return unchecked != nullptr; }
  void operator()(Parameters... arguments) const { library->check(unchecked(arguments...), name); }
};

#define SENNIT_DECLARE(name, ...) Function<Self, int(__VA_ARGS__)> name;

struct Cuda {
  using Self = Cuda;
  SENNIT_CUDA_FUNCTIONS(SENNIT_DECLARE)
  int devices = 0;

  Cuda();
  void check(int result, const char* call) const;
};

struct Nccl {
  using Self = Nccl;
  SENNIT_NCCL_FUNCTIONS(SENNIT_DECLARE)
  SENNIT_NEWER_NCCL_FUNCTIONS(SENNIT_DECLARE)
  ErrorText* error_text = nullptr;
  LastErrorText* last_error_text = nullptr;
  int version = 0;

  Nccl();
  void check(int result, const char* call) const;
};

#undef SENNIT_DECLARE

// Each is opened on first use, which throws if it is not there.
const Cuda& cuda();
const Nccl& nccl();

// 0 without a working driver.
int device_count();

}  // namespace sennit::perf::gpu
