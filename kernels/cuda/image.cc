#include "kernels/cuda/image.h"

#ifdef SENNIT_CUDA_IMAGE
asm(".pushsection .rodata\n"
    ".balign 16\n"
    "sennit_cuda_image:\n"
    ".incbin \"" SENNIT_CUDA_IMAGE
    "\"\n"
    ".popsection\n");
extern "C" [[gnu::visibility("hidden")]] const char sennit_cuda_image[];
#else
constexpr const char* sennit_cuda_image = nullptr;
#endif

namespace sennit::cuda {

const void* kernel_image() { return sennit_cuda_image; }

}  // namespace sennit::cuda
