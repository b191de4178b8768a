#pragma once

#include <atomic>
#include <cstddef>
#include <memory>

// What the stand-in driver tells a stand-in NIC, which finds these functions with dlsym.
namespace fake_cuda {

// Whole pages of device memory.
struct Pages {
  std::byte* address = nullptr;
  std::byte* contents = nullptr;  // valid while `freed` is held
  size_t bytes = 0;
  std::shared_ptr<const std::atomic<bool>> freed;
};

extern "C" {
// These return whether there are such pages.
[[gnu::visibility("default")]] bool fake_cuda_pages_at(const void* address, Pages* pages);
[[gnu::visibility("default")]] bool fake_cuda_pages_of(int dma_buffer, Pages* pages);
}

}  // namespace fake_cuda
