// Modules and launches. A launch runs the kernel's own code over its grid, with every load and store checked.
#include <bit>
#include <cstring>
#include <stdexcept>

#include "tests/cuda_on_cpu/emulator.h"
#include "tests/fake_cuda/gpu.h"

namespace fake_cuda {
namespace {

namespace emulator = sennit::cuda::emulator;

constexpr uint32_t kFatbinMagic = 0xba55ed50;
constexpr int kLeastCompute = 80;

// Notes which bytes a launch touches, in a bit for each.
class Footprint {
 public:
  explicit Footprint(const Context& context) : context_(context) {}

  // The emulator has checked that the address is aligned to the size, which is at most 16.
  void* touch(uint64_t address, size_t bytes, bool writes) {
    Tile*& tile = recent_[address / kTile % recent_.size()];
    if (tile == nullptr || address < tile->begin || address + bytes > tile->end) tile = &enter(address, bytes, writes);
    tile->bits[writes ? 1 : 0][address % kTile / 64] |= ((uint64_t{1} << bytes) - 1) << address % 64;
    return tile->contents + (address - tile->begin);
  }

  std::vector<Access> accesses() const {
    std::vector<Access> runs;
    for (bool writes : {false, true}) {
      for (const auto& [begin, tile] : tiles_) {
        uint64_t address = begin / kTile * kTile;
        for (uint64_t word : tile.bits[writes ? 1 : 0]) {
          add_runs({tile.memory, std::exchange(address, address + 64), 0, writes}, word, runs);
        }
      }
    }
    return runs;
  }

 private:
  static constexpr uint64_t kTile = 4096;

  // The part of one allocation that lies between two multiples of kTile.
  struct Tile {
    std::shared_ptr<Allocation> memory;
    uint64_t begin = 0;
    uint64_t end = 0;
    std::byte* contents = nullptr;
    std::array<std::array<uint64_t, kTile / 64>, 2> bits{};
  };

  Tile& enter(uint64_t address, size_t bytes, bool writes) {
    std::string fault = fault_of(address, bytes);
    std::shared_ptr<Allocation> memory = allocation_at(address);
    if (fault.empty() && memory->kind == Kind::kDevice && memory->context != &context_) fault = "are another GPU's";
    if (!fault.empty())
      throw std::runtime_error((writes ? "writes " : "reads ") + describe(address, bytes) + ", which " + fault);
    uint64_t begin = std::max(address / kTile * kTile, memory->address);
    uint64_t end = std::min(address / kTile * kTile + kTile, memory->address + memory->bytes);
    Tile& tile = tiles_[begin];
    if (!tile.memory) tile = {memory, begin, end, memory->contents + (begin - memory->address)};
    return tile;
  }

  static void add_runs(Access next, uint64_t word, std::vector<Access>& runs) {
    while (word != 0) {
      int gap = std::countr_zero(word);
      next.address += next.bytes + gap;
      next.bytes = std::countr_one(word >> gap);
      word = next.bytes == 64 ? 0 : word >> gap >> next.bytes;
      Access* last = runs.empty() ? nullptr : &runs.back();
      if (last && last->memory == next.memory && last->writes == next.writes &&
          last->address + last->bytes == next.address) {
        last->bytes += next.bytes;
      } else {
        runs.push_back(next);
      }
    }
  }

  const Context& context_;
  std::map<uint64_t, Tile> tiles_;
  std::array<Tile*, 1021> recent_{};
};

std::vector<Access> run_grid(const Function& function, emulator::Launch launch) {
  Footprint footprint(*function.context);
  launch.user = &footprint;
  launch.translate = [](void* user, uint64_t address, size_t bytes, bool writes) {
    return static_cast<Footprint*>(user)->touch(address, bytes, writes);
  };
  try {
    emulator::run(*emulator::find_kernel(function.name), launch);
  } catch (const std::runtime_error& fault) {
    report("kernel " + function.name + ": " + fault.what());
    gpu().broken = CUDA_ERROR_ILLEGAL_ADDRESS;
  }
  return footprint.accesses();
}

// Loading, which CUDA leaves until it must, can wait for kernels that are running.
void load(const Context& context) {
  ++gpu().counts.loads;
  wait_for_device(&context);
}

}  // namespace

int cuModuleLoadData(void** module, const void* image) {
  return call("cuModuleLoadData", [&] {
    Context& context = current_context();
    require(image != nullptr);
    require(std::memcmp(image, &kFatbinMagic, sizeof(kFatbinMagic)) == 0, CUDA_ERROR_INVALID_IMAGE);
    require(gpu().options.compute >= kLeastCompute, CUDA_ERROR_NO_BINARY_FOR_GPU);
    load(context);
    *module = gpu().modules.add(Module{&context});
  });
}

int cuModuleGetLoadingMode(int* mode) {
  return call("cuModuleGetLoadingMode", Needs::kDriver, [&] { *mode = gpu().loading_mode; });
}

int cuModuleUnload(void* handle) {
  return call("cuModuleUnload", Needs::kDriver, [&] {
    current_context();
    std::shared_ptr<Module> module = gpu().modules.take(handle);
    for (const auto& [name, function] : module->functions) gpu().functions.take(function);
    if (gpu().broken == CUDA_SUCCESS) wait_for_device(module->context);
  });
}

int cuModuleGetFunction(void** function, void* handle, const char* name) {
  return call("cuModuleGetFunction", [&] {
    std::shared_ptr<Module> module = gpu().modules.at(handle);
    if (module->context != &current_context()) misuse(CUDA_ERROR_INVALID_HANDLE, "the module is of another context");
    require(emulator::find_kernel(name) != nullptr, CUDA_ERROR_NOT_FOUND);
    if (!module->functions.contains(name)) load(*module->context);
    void*& loaded = module->functions[name];
    if (loaded == nullptr) loaded = gpu().functions.add(Function{module->context, name});
    *function = loaded;
  });
}

int cuLaunchKernel(void* handle, unsigned blocks, unsigned grid_y, unsigned grid_z, unsigned threads, unsigned block_y,
                   unsigned block_z, unsigned shared_bytes, void* stream_handle, void** parameters, void** extra) {
  return call("cuLaunchKernel", [&] {
    std::shared_ptr<Function> function = gpu().functions.at(handle);
    std::shared_ptr<Stream> stream = stream_for_work(stream_handle);
    if (function->context != stream->context) misuse(CUDA_ERROR_INVALID_HANDLE, "the kernel is of another context");
    require(blocks > 0 && blocks <= INT32_MAX && threads > 0 && threads <= 1024 && parameters != nullptr);
    if (grid_y != 1 || grid_z != 1 || block_y != 1 || block_z != 1 || shared_bytes != 0 || extra != nullptr) {
      misuse(CUDA_ERROR_NOT_SUPPORTED, "the stand-in runs one dimension, without shared memory");
    }
    const auto* given = static_cast<const std::byte*>(parameters[0]);
    std::vector arguments(given, given + emulator::find_kernel(function->name)->argument_bytes);
    ++gpu().counts.launches;
    gpu().counts.most_blocks = std::max<uint64_t>(gpu().counts.most_blocks, blocks);
    submit(stream, {.name = "kernel " + function->name, .kernel = [=, arguments = std::move(arguments)] {
                      return run_grid(*function, {blocks, threads, arguments.data()});
                    }});
  });
}

}  // namespace fake_cuda
