// The kernels' entry points on a GPU. mk/cuda.mk compiles this file to the image that image.cc embeds.
#include "kernels/cuda/catalog.h"

namespace sennit::cuda {

// Vectors are moved by assembly, so that the compiler cannot split them.
struct GlobalMemory {
  template <class Value>
  static __device__ __forceinline__ Value load(Address from) {
    if constexpr (std::is_same_v<Value, Vector>) {
      Vector vector;
      asm volatile("ld.global.v4.u32 {%0, %1, %2, %3}, [%4];"
                   : "=r"(vector.words[0]), "=r"(vector.words[1]), "=r"(vector.words[2]), "=r"(vector.words[3])
                   : "l"(from)
                   : "memory");
      return vector;
    } else {
      return *static_cast<const Value*>(__cvta_global_to_generic(from));
    }
  }

  template <class Value>
  static __device__ __forceinline__ void store(Address to, Value value) {
    if constexpr (std::is_same_v<Value, Vector>) {
      asm volatile("st.global.v4.u32 [%0], {%1, %2, %3, %4};"
                   :
                   : "l"(to), "r"(value.words[0]), "r"(value.words[1]), "r"(value.words[2]), "r"(value.words[3])
                   : "memory");
    } else {
      *static_cast<Value*>(__cvta_global_to_generic(to)) = value;
    }
  }
};

// Without __grid_constant__, each thread could get its own copy of the arguments.
#define SENNIT_DEFINE(symbol, ...)                                             \
  extern "C" __global__ __launch_bounds__(kThreads, 1) void symbol(            \
      const __grid_constant__ __VA_ARGS__::Arguments job) {                    \
    __VA_ARGS__::run<GlobalMemory>(job, {gridDim.x, blockIdx.x, threadIdx.x}); \
  }
SENNIT_CUDA_KERNELS(SENNIT_DEFINE)

}  // namespace sennit::cuda
