// Stands in for libcuda.so.1: STAND_IN_GPUS devices of host memory, with streams that run on threads of their own.
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstring>
#include <deque>
#include <map>
#include <mutex>
#include <thread>
#include <type_traits>
#include <utility>
#include <vector>

#include "perf/via/gpu_abi.h"
#include "tests/perf/stand_ins/stand_in.h"

using namespace sennit::perf::gpu;
using namespace stand_in;

namespace {

constexpr int kOutOfMemory = 2;
constexpr int kNoDevice = 100;
constexpr int kWrongContext = 201;
constexpr int kCapturing = 900;

using Work = std::function<void()>;
using Recording = std::vector<Work>;

class Queue {
 public:
  explicit Queue(int owner) : device(owner), worker_([this](const std::stop_token& stop) { serve(stop); }) {}

  void add(Work work) {
    if (recording != nullptr) return recording->push_back(std::move(work));
    std::lock_guard lock(mutex_);
    waiting_.push_back(std::move(work));
    changed_.notify_all();
  }

  bool idle() {
    std::lock_guard lock(mutex_);
    return waiting_.empty();
  }

  void drain() {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [this] { return waiting_.empty(); });
  }

  const int device;
  Recording* recording = nullptr;

 private:
  void serve(const std::stop_token& stop) {
    std::unique_lock lock(mutex_);
    while (changed_.wait(lock, stop, [this] { return !waiting_.empty(); })) {
      Work& work = waiting_.front();
      lock.unlock();
      work();
      lock.lock();
      waiting_.pop_front();
      changed_.notify_all();
    }
  }

  std::mutex mutex_;
  std::condition_variable_any changed_;
  std::deque<Work> waiting_;
  std::jthread worker_;
};

struct Moment {
  std::atomic<bool> reached = false;
  std::chrono::steady_clock::time_point time;
};

thread_local int current_device = -1;
std::mutex mutex;
std::map<Address, std::pair<int, size_t>> allocations;
std::map<int, Queue> default_streams;

Queue& queue_of(Stream stream) {
  if (stream != nullptr) return *static_cast<Queue*>(stream);
  std::lock_guard lock(mutex);
  return default_streams.try_emplace(current_device, current_device).first->second;
}

int enqueue(Stream stream, Work work) {
  if (queue_of(stream).device != current_device) return kWrongContext;
  queue_of(stream).add(std::move(work));
  return 0;
}

template <class T, class Value>
int give(T* into, Value value) {
  *into = value;
  return 0;
}

template <class T>
int destroy(void* object) {
  delete static_cast<T*>(object);
  return 0;
}

}  // namespace

void stand_in_enqueue(void* stream, Work work) { queue_of(stream).add(std::move(work)); }
int stand_in_device() { return current_device; }

EXPORTED int cuInit(unsigned) { return setting("STAND_IN_GPUS", 1) > 0 ? 0 : kNoDevice; }
EXPORTED int cuGetErrorString(int result, const char** text) {
  return give(text, result == kNoDevice ? "no CUDA-capable device is detected" : "the stand-in refuses");
}
EXPORTED int cuDeviceGetCount(int* count) { return give(count, setting("STAND_IN_GPUS", 1)); }
EXPORTED int cuDeviceGet(int* device, int index) { return give(device, index); }
EXPORTED int cuDeviceGetName(char* name, int size, int) { return std::snprintf(name, size, "Stand-in GPU") < 0; }
EXPORTED int cuDeviceGetAttribute(int* value, int attribute, int device) {
  if (attribute == kComputeMajor) return give(value, setting("STAND_IN_COMPUTE", 9));
  return give(value, attribute == kPciBus ? 0x1b + device : 0);
}
EXPORTED int cuDevicePrimaryCtxRetain(Context* context, int device) {
  return give(context, reinterpret_cast<Context>(intptr_t{device} + 1));
}
EXPORTED int cuCtxSetCurrent(Context context) { return give(&current_device, reinterpret_cast<intptr_t>(context) - 1); }

EXPORTED int cuMemGetInfo_v2(size_t* free, size_t* total) {
  std::lock_guard lock(mutex);
  *free = *total = setting("STAND_IN_MEMORY", 1L << 30);
  for (const auto& [address, allocation] : allocations)
    *free -= allocation.first == current_device ? allocation.second : 0;
  return 0;
}
EXPORTED int cuMemAlloc_v2(Address* address, size_t bytes) {
  if (fault_is("memory")) return kOutOfMemory;
  std::lock_guard lock(mutex);
  *address = reinterpret_cast<Address>(new char[bytes]) ^ kDeviceBit;
  allocations[*address] = {current_device, bytes};
  return 0;
}
EXPORTED int cuMemFree_v2(Address address) {
  std::lock_guard lock(mutex);
  allocations.erase(address);
  delete[] on_host(address);
  return 0;
}
EXPORTED int cuMemsetD8Async(Address to, unsigned char value, size_t bytes, Stream stream) {
  return enqueue(stream, [=] { std::memset(on_host(to), value, bytes); });
}
EXPORTED int cuMemcpyHtoDAsync_v2(Address to, const void* from, size_t bytes, Stream stream) {
  return enqueue(stream, [=] { std::memcpy(on_host(to), from, bytes); });
}
EXPORTED int cuMemcpyDtoHAsync_v2(void* to, Address from, size_t bytes, Stream stream) {
  return enqueue(stream, [=] { std::memcpy(to, on_host(from), bytes); });
}

EXPORTED int cuStreamCreate(Stream* stream, unsigned) {
  note("cuStreamCreate");
  return give(stream, new Queue(current_device));
}
EXPORTED int cuStreamDestroy_v2(Stream stream) { return destroy<Queue>(stream); }
EXPORTED int cuStreamQuery(Stream stream) {
  if (queue_of(stream).recording != nullptr) return kCapturing;
  return queue_of(stream).idle() ? 0 : kNotReady;
}
EXPORTED int cuStreamSynchronize(Stream stream) {
  queue_of(stream).drain();
  return queue_of(stream).recording != nullptr ? kCapturing : 0;
}

EXPORTED int cuEventCreate(Event* event, unsigned) { return give(event, new Moment); }
EXPORTED int cuEventDestroy_v2(Event event) { return destroy<Moment>(event); }
EXPORTED int cuEventRecord(Event event, Stream stream) {
  auto* moment = static_cast<Moment*>(event);
  moment->reached = false;
  return enqueue(stream, [moment] {
    moment->time = std::chrono::steady_clock::now();
    moment->reached = true;
  });
}
EXPORTED int cuEventElapsedTime(float* milliseconds, Event first, Event second) {
  auto* earlier = static_cast<Moment*>(first);
  auto* later = static_cast<Moment*>(second);
  if (!earlier->reached || !later->reached) return kNotReady;
  return give(milliseconds, std::chrono::duration<float, std::milli>(later->time - earlier->time).count());
}

EXPORTED int cuStreamBeginCapture_v2(Stream stream, int) { return give(&queue_of(stream).recording, new Recording); }
EXPORTED int cuStreamEndCapture(Stream stream, Graph* graph) {
  return give(graph, std::exchange(queue_of(stream).recording, nullptr));
}
EXPORTED int cuGraphInstantiateWithFlags(GraphExec* executable, Graph graph, unsigned long long) {
  return give(executable, new Recording(*static_cast<Recording*>(graph)));
}
EXPORTED int cuGraphLaunch(GraphExec executable, Stream stream) {
  const Recording& recording = *static_cast<Recording*>(executable);
  note("cuGraphLaunch " + std::to_string(recording.size()));
  for (const Work& work : recording) queue_of(stream).add(work);
  return 0;
}
EXPORTED int cuGraphExecDestroy(GraphExec executable) { return destroy<Recording>(executable); }
EXPORTED int cuGraphDestroy(Graph graph) { return destroy<Recording>(graph); }

#define AS_DECLARED(name, ...) static_assert(std::is_same_v<decltype(name), int(__VA_ARGS__)>);
SENNIT_CUDA_FUNCTIONS(AS_DECLARED)
