#include "collectives/device/marks.h"

#include <sys/mman.h>

#include <atomic>
#include <cstdlib>
#include <mutex>
#include <numeric>
#include <vector>

#include "base/descriptor.h"
#include "base/error.h"
#include "collectives/device/buffers.h"

namespace sennit::device::marks {
namespace {

using cuda::driver;

constexpr uint32_t kWords = 16384;
constexpr size_t kBytes = kWords * sizeof(uint32_t);

// From the top, a mark has 32 bits of its value, 16 of its GPU, and 16 of one more than the number of its word.
uint32_t word_of(uint64_t mark) { return static_cast<uint16_t>(mark) - 1U; }
uint32_t value_of(uint64_t mark) { return static_cast<uint32_t>(mark >> 32); }

int gpu_of(uint64_t mark) {
  if (word_of(mark) >= kWords) fail(Fault::kInvalidArgument, "{:#x} is not a mark that sennit gave", mark);
  return static_cast<uint16_t>(mark >> 16);
}

struct Table {
  // Not CUDA's own memory, which would go with the context that allocated it.
  uint32_t* words =
      static_cast<uint32_t*>(mmap(nullptr, kBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  const unsigned forks = fork_count();
  std::mutex registering;

  std::mutex mutex;
  std::vector<uint32_t> free;
  std::vector<uint32_t> promised = std::vector<uint32_t>(kWords);

  Table() : free(kWords) {
    if (words == MAP_FAILED) fail_system("map memory for streams to wait on");
    std::iota(free.rbegin(), free.rend(), 0);
  }

  void keep_promise(uint32_t word) const { std::atomic_ref(words[word]).store(promised[word]); }
};

std::atomic<uint32_t> taken{0};

Table& table() {
  static Table* const kTable = [] {
    auto* made = new Table;
    // The driver's own handler, which runs later, may wait for the streams.
    std::atexit([] {
      if (table().forks != fork_count()) return;
      std::scoped_lock lock(table().mutex);
      for (uint32_t word = 0; word < kWords; ++word) table().keep_promise(word);
    });
    return made;
  }();
  return *kTable;
}

}  // namespace

void prepare() {
  std::scoped_lock lock(table().registering);
  cuda::Address address = 0;
  if (driver().cuMemHostGetDevicePointer_v2.attempt(&address, table().words, 0) == cuda::kSuccess) return;
  driver().cuMemHostRegister_v2(table().words, kBytes, cuda::kPortable | cuda::kDeviceMap);
}

uint64_t take(int ordinal) {
  Table& all = table();
  std::scoped_lock lock(all.mutex);
  if (all.free.empty()) return 0;
  uint32_t word = all.free.back();
  all.free.pop_back();
  ++taken;
  return uint64_t{++all.promised[word]} << 32 | static_cast<uint64_t>(ordinal) << 16 | (word + 1);
}

void pass(uint64_t mark) {
  Table& all = table();
  std::scoped_lock lock(all.mutex);
  all.keep_promise(word_of(mark));
  all.free.push_back(word_of(mark));
  --taken;
}

bool any_taken() { return taken > 0; }

void hold(cuda::Stream stream, uint64_t mark) {
  cuda::ContextScope scope(context_of(stream, gpu_of(mark)));
  cuda::Address address = 0;
  driver().cuMemHostGetDevicePointer_v2(&address, table().words, 0);
  // The comparison allows for the count wrapping round.
  driver().cuStreamWaitValue32_v2(stream, address + word_of(mark) * sizeof(uint32_t), value_of(mark),
                                  cuda::kWaitAtLeast);
}

}  // namespace sennit::device::marks
