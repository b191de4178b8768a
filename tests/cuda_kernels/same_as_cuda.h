#pragma once

// Compiles only if every function in kernels/cuda/abi.h has the parameters that cuda.h gives its symbol. With this
// macro, cuda.h declares each version of a function under its own symbol.
#define __CUDA_API_VERSION_INTERNAL
#include <cuda.h>

#include <type_traits>

#include "kernels/cuda/abi.h"

namespace sennit::cuda {

// Our spelling of one of cuda.h's types.
template <class Theirs>
struct Ours : std::conditional<std::is_enum_v<Theirs>, int, Theirs> {};
template <class Theirs>
struct Ours<Theirs*> : std::add_pointer<typename Ours<Theirs>::type> {};
template <class Return, class... Parameters>
struct Ours<Return(Parameters...)>
    : std::type_identity<typename Ours<Return>::type(typename Ours<Parameters>::type...)> {};

#define SENNIT_SPELLED(theirs, ours) \
  template <>                        \
  struct Ours<theirs> : std::type_identity<ours> {};
SENNIT_SPELLED(CUdeviceptr, Address)
SENNIT_SPELLED(CUcontext, Context)
SENNIT_SPELLED(CUstream, Stream)
SENNIT_SPELLED(CUevent, Event)
SENNIT_SPELLED(CUmodule, Module)
SENNIT_SPELLED(CUfunction, Function)
SENNIT_SPELLED(CUgraph, Graph)
SENNIT_SPELLED(CUgraphExec, GraphExec)
static_assert(sizeof(CUdeviceptr) == sizeof(Address));

#define SENNIT_COMPARE(symbol, ...) \
  static_assert(std::is_same_v<Ours<decltype(::symbol)>::type, Ours<Result(__VA_ARGS__)>::type>, #symbol);
SENNIT_CUDA_DRIVER(SENNIT_COMPARE)

}  // namespace sennit::cuda
