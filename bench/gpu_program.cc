#include "bench/gpu_program.h"

#include <array>
#include <cstdio>
#include <exception>

#include "base/text.h"

namespace sennit::cuda {

int run_gpu_program(std::string_view usage, const std::function<void()>& parse,
                    const std::function<void(const Gpu&)>& work) {
  int status = 2;
  try {
    parse();
    status = 77;
    Device device = 0;
    driver().cuDeviceGet(&device, 0);
    status = 1;
    std::array<char, 256> name{};
    driver().cuDeviceGetName(name.data(), name.size(), device);
    Gpu gpu{primary_context(0), name.data(), 0};
    driver().cuDeviceGetAttribute(&gpu.multiprocessors, kMultiprocessors, device);
    const ContextScope scope(gpu.context);
    work(gpu);
    return 0;
  } catch (const std::exception& error) {
    std::fputs(text("gpu_kernels: {}{}\n", status == 77 ? "there is no GPU to run on: " : "", error.what()).c_str(),
               stderr);
    if (status == 2) std::fputs(text("{}\n", usage).c_str(), stderr);
    return status;
  }
}

void print_line(const std::string& line) {
  std::puts(line.c_str());
  std::fflush(stdout);
}

}  // namespace sennit::cuda
