#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "kernels/cuda/driver.h"

// The frame of the programs that check and measure the CUDA kernels.
namespace sennit::cuda {

struct Gpu {
  Context context;  // current while the program runs
  std::string name;
  int multiprocessors;
};

// Runs `parse`, then `work` on the first GPU. Returns the exit status: 0; 1 if `work` throws; 2 if `parse` does; or 77
// if there is no driver or no GPU.
int run_gpu_program(std::string_view usage, const std::function<void()>& parse,
                    const std::function<void(const Gpu&)>& work);

// At once, so that a crash does not lose it.
void print_line(const std::string& line);

}  // namespace sennit::cuda
