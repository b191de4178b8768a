#pragma once

#include <vector>

#include "kernels/cuda/dispatcher.h"
#include "kernels/cuda/driver.h"

namespace sennit::cuda {

// False if the library was built without nvcc.
bool has_kernels();

// The CUDA kernels, loaded into one context; dispatcher.h has the calls. Their streams must belong to that context,
// which need not be current. The constructor loads every function and makes the only allocation. It and the destructor
// may wait for the device.
class Launcher final : public Dispatcher {
 public:
  // Throws if there are no kernels, or none for this GPU.
  Launcher(Context context, unsigned blocks);

 private:
  void launch(size_t kernel, unsigned blocks, const void* arguments, Stream stream) const override;
  Address borrow_table(Stream stream) const override;
  void return_table(Stream stream) const override;

  Context context_;
  OwnedModule module_;
  std::vector<Function> functions_;
  DeviceMemory table_;
  OwnedEvent table_is_free_;
};

}  // namespace sennit::cuda
