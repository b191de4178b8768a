#pragma once

#include <cstdlib>
#include <memory>
#include <string>
#include <vector>

#include "perf/via/via.h"

// What the paths on host memory have in common.
namespace sennit::perf {

// Page-aligned memory from the heap, with every page touched.
class HostBuffer {
 public:
  explicit HostBuffer(uint64_t bytes);
  std::byte* data() const { return memory_.get(); }
  uint64_t size() const { return size_; }

 private:
  struct Free {
    void operator()(std::byte* memory) const { std::free(memory); }
  };
  uint64_t size_;
  std::unique_ptr<std::byte, Free> memory_;
};

class HostLane : public ClockedLane<Lane> {
 public:
  std::byte* allocate(int slot, uint64_t bytes) final;
  void zero(int slot, std::byte* memory, uint64_t bytes) final;
  void write(int slot, std::byte* memory, std::span<const std::byte> data) final;
  void read(int slot, const std::byte* memory, std::span<std::byte> data) final;

 private:
  std::vector<HostBuffer> buffers_;
};

// An equal part of the memory that this host and this control group have free.
uint64_t host_memory_per_rank(const Options& options, const Job& job);

std::string cpu_name();

}  // namespace sennit::perf
