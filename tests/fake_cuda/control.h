#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <vector>

// A libcuda.so.1 that needs no GPU and is as unkind as the driver's documentation allows. Link it, or put its folder on
// LD_LIBRARY_PATH. Any thread may call anything. Streams are CUstream handles; results are CUresult values.
//
// - Work runs late: when something waits or polls for it, and then only as much as that needs. So a missing wait finds
//   old data. What the host could notice unasked (a host function, a written value) starts by itself.
// - Two streams that touch the same bytes, with a write and with nothing to order them, are reported in either order.
// - Device memory faults when the host touches it. New memory is full of kPoison. Every copy, and every load and
//   store of a kernel, is checked against the allocations.
// - Freeing memory, loading or unloading a module, and the first cuModuleGetFunction of a kernel wait for the device.
// - Copies from and to pageable memory wait, or fail to, as "API synchronization behavior" in CUDA's manual says.
// - After cuInit, every call in a forked child fails with CUDA_ERROR_NOT_INITIALIZED.
//
// It starts with the Options in FAKE_CUDA, as in "devices=2,seed=7,one_queue=1". "fail=cuMemAlloc:2" there is
// fail_call.
#pragma GCC visibility push(default)
namespace fake_cuda {

inline constexpr std::byte kPoison{0xa5};

struct Options {
  int devices = 1;  // up to 8; with 0, cuInit fails
  uint64_t seed = 1;
  uint64_t memory = uint64_t{1} << 30;  // of each device
  int compute = 90;                     // major * 10 + minor
  // Work that nobody asks for runs after this many milliseconds; with 0, at once, in seeded order.
  int lateness_ms = 1000;
  // A context's work starts in the order of its submission, as with CUDA_DEVICE_MAX_CONNECTIONS=1.
  bool one_queue = false;
  bool allocations_wait = false;  // allocating and registering memory wait for the device too
  bool reuses_addresses = false;  // of freed device memory, at the price of missing a use after that
  // Device memory is like cuMemMap's, which PyTorch and NCCL may use: it has no context, and refuses SYNC_MEMOPS.
  bool mapped_by_hand = false;
  bool finds_races = true;
  bool dma_buffers = true;
  bool orders_rdma_writes = false;  // it only says so; tests/fake_verbs decides when they show
  // A call that has waited this long is misuse, reported with what each stream waits for.
  int deadlock_seconds = 120;
  std::string trace{};  // calls whose names start with this are noted on standard error
};

// Lets go of all that is held, and forgets counts and injected failures. Contexts and other objects stay.
void reset(const Options& options = {});

// Hears of what a correct program never does, and must not call this library. Without a handler the process aborts.
void on_misuse(std::function<void(const std::string&)> handler);

// --- Time. The streams 0, CU_STREAM_LEGACY and CU_STREAM_PER_THREAD are those of the current context.

// Puts a kernel in the stream that runs until release(), as a long backward pass or NCCL's spinning kernel does.
void hold(void* stream);
void release(void* stream);

// While paused, no work starts in any stream.
void pause();
void resume();

// Puts a test's own kernel in the stream. It runs on a thread of its own, and may block.
enum class Start : uint8_t { kLate, kUnasked };
void enqueue(void* stream, std::function<void()> kernel, Start start = Start::kLate);

// Work that is issued and has not ended, in all streams.
size_t pending();
// Runs all that can run, and returns when the rest is held or waits for a value.
void settle();

// --- Memory, at once and outside any stream.

// Where the host can reach these bytes of device or pinned memory.
std::byte* reach(const void* address, size_t bytes);
void fill(void* address, std::span<const std::byte> bytes);
std::vector<std::byte> read(const void* address, size_t bytes);

// --- Faults. A call is named as in cuda.h, without a suffix such as _v2.

// After `skip` more calls, the next `times` fail with that result.
void fail_call(const std::string& call, int result, int skip = 0, int times = 1);
// How many of those are still to come.
int failures_pending();

// As after a kernel's illegal access: queued work is dropped, and every call that needs the device fails until reset().
void fail_device(int result);

// Such calls do not return until they are unblocked.
void block_call(const std::string& call);
void unblock_call(const std::string& call);
int blocked_calls();

// --- What happened since the reset.

struct Counts {
  uint64_t calls = 0;
  uint64_t bytes_to_device = 0;  // by copies, counted when they are issued
  uint64_t bytes_to_host = 0;
  uint64_t bytes_within_device = 0;
  uint64_t pageable_copies = 0;
  uint64_t launches = 0;
  uint64_t most_blocks = 0;   // in one launch
  uint64_t allocations = 0;   // of device and pinned memory, and registrations
  uint64_t loads = 0;         // of modules and of their functions
  uint64_t waits = 0;         // calls that wait for a stream, an event or the device, whether or not it was busy
  uint64_t device_waits = 0;  // those of them that wait for the whole device
};
Counts counts();
uint64_t calls(const std::string& call);

uint64_t device_bytes();
uint64_t pinned_bytes();
// The objects that are alive, as in "2 event, 1 stream"; empty if there are none. Contexts and modules, which a process
// may keep for its life, are counted only by alive().
std::string leaks();
// Of "context", "module", "stream", "event", "graph", "device allocation", "pinned allocation" or "registration".
int alive(const std::string& kind);

}  // namespace fake_cuda

// The same for ctypes. A count is named as its field, as a call, or "pending".
extern "C" {
void fake_cuda_reset(const char* options);
void fake_cuda_hold(void* stream);
void fake_cuda_release(void* stream);
void fake_cuda_enqueue(void* stream, void (*kernel)(void*), void* argument);
void* fake_cuda_reach(const void* address, size_t bytes);
void fake_cuda_fail_call(const char* call, int result, int skip, int times);
uint64_t fake_cuda_count(const char* name);
}
#pragma GCC visibility pop
