#pragma once

namespace sennit::cuda {

// The kernels as a fatbin, for cuModuleLoadData. Null in a build without nvcc.
const void* kernel_image();

}  // namespace sennit::cuda
