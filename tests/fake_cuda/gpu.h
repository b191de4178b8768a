#pragma once

#include <unistd.h>

#include <array>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <random>
#include <set>
#include <string_view>
#include <thread>
#include <utility>

#include "tests/fake_cuda/api.h"
#include "tests/fake_cuda/control.h"

// The stand-in's state. One lock guards it all, and every function here needs that lock unless it says otherwise.
namespace fake_cuda {

using namespace api;

#define FAKE_CUDA_EXPORT extern "C" [[gnu::visibility("default")]]
#define FAKE_CUDA_DECLARE(name, ...) FAKE_CUDA_EXPORT int name(__VA_ARGS__);
FAKE_CUDA_FUNCTIONS(FAKE_CUDA_DECLARE)
#undef FAKE_CUDA_DECLARE

using Time = std::chrono::steady_clock::time_point;

inline constexpr int kMostDevices = 8;
inline constexpr int kGreatestPriority = -5;

struct Context;
struct Stream;

// --- Memory

inline const size_t kPage = sysconf(_SC_PAGESIZE);
inline size_t whole_pages(size_t bytes) { return (bytes + kPage - 1) / kPage * kPage; }

enum class Kind : uint8_t { kDevice, kManaged, kPinned, kRegistered };

struct Allocation {
  Kind kind = Kind::kDevice;
  Context* context = nullptr;
  uint64_t id = 0;
  uint64_t address = 0;
  size_t bytes = 0;
  std::byte* contents = nullptr;
  std::shared_ptr<void> mapping;  // that holds the contents
  bool is_mapped_by_hand = false;
  bool synchronizes_copies = false;
  std::atomic<bool> freed = false;

  bool on_device() const { return kind == Kind::kDevice || kind == Kind::kManaged; }
};

struct Access {
  std::shared_ptr<Allocation> memory;
  uint64_t address = 0;
  size_t bytes = 0;
  bool writes = false;

  std::byte* contents() const { return memory->contents + (address - memory->address); }
};

// The live allocation that has this byte, or null.
std::shared_ptr<Allocation> allocation_at(uint64_t address);
// Whether the address is not, and was not, in or beside memory that the driver knows.
bool is_pageable(uint64_t address);
// Why the bytes do not lie in one live allocation, as in "were freed"; empty if they do.
std::string fault_of(uint64_t address, size_t bytes);
// Misuse if they do not.
Access access_to(uint64_t address, size_t bytes, bool writes);
void free_all_of(const Context& context);

// --- Work

// For each stream's slot, the number of its last work that is known to have ended.
using Knowledge = std::vector<uint64_t>;

struct Work;
using Works = std::vector<std::shared_ptr<Work>>;

struct Task {
  std::string name;
  std::vector<Access> accesses{};
  std::function<void()> run{};
  std::function<std::vector<Access>()> kernel{};  // runs, and only then knows its accesses
  std::function<bool()> may_start{};              // polled
  bool is_flag = false;                           // its access orders others, and so is no race
  bool on_own_thread = false;                     // without the lock
  bool starts_unasked = false;
  bool seen_by_host = false;
  bool held = false;  // it does not end until this is cleared
};

struct Work : Task {
  uint64_t number = 0;
  size_t slot = 0;
  std::shared_ptr<Stream> stream{};  // until it ends
  Works after{};
  Knowledge known{};
  Time due{};
  Time ended_at{};
  bool wanted = false;
  bool polled = false;
  bool started = false;
  bool ended = false;
};

struct Capture {
  std::vector<Task> tasks;
  std::thread::id thread;
  int mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
  bool invalid = false;
};

struct Stream {
  Context* context = nullptr;
  bool blocking = true;  // it and the legacy stream wait for each other
  int priority = 0;
  std::shared_ptr<const size_t> slot{};  // taken with its first work
  std::deque<std::shared_ptr<Work>> queue{};
  std::shared_ptr<Work> last{};
};

struct Event {
  Context* context = nullptr;
  bool timed = true;
  std::shared_ptr<Work> record{};
};

struct Graph {
  Context* context = nullptr;
  std::vector<Task> tasks;
};

struct Module {
  Context* context = nullptr;
  std::map<std::string, void*> functions{};
};

struct Function {
  Context* context = nullptr;
  std::string name;
};

struct Context {
  int device = 0;
  int references = 0;
  uint64_t id = 0;
  std::shared_ptr<Stream> legacy;
  std::map<uint64_t, std::shared_ptr<Stream>> per_thread;
  std::map<size_t, std::shared_ptr<Work>> blocking;  // by slot, blocking streams' last work since the legacy stream's
  std::set<uint64_t> unstarted;
  Knowledge ended;
};

// Puts the task in the stream, or in its capture, in which case the result is null.
std::shared_ptr<Work> submit(const std::shared_ptr<Stream>& stream, Task task, std::shared_ptr<Work> after = nullptr);
// All that a wait for the stream waits for.
Works ends_of(const Stream& stream);
// Both tell the host what has ended. A wait lets go of the lock.
bool poll(const Works& works);
void wait_for(const Works& works);
// For a null context, all devices.
void wait_for_device(const Context* context);
// Ends the work of a stream, or of all for null, that is held.
void let_go(const Stream* stream);
void wake();

// --- Races

void learn(Knowledge& into, const Knowledge& from);
// Reports earlier accesses that nothing orders before those of `work`, which is about to start.
void check_races(const Work& work);

// --- Calls

struct Refusal {
  int result;
};

[[noreturn]] inline void refuse(int result) { throw Refusal{result}; }
inline void require(bool good, int result = CUDA_ERROR_INVALID_VALUE) {
  if (!good) refuse(result);
}
void report(const std::string& misuse);
// Reports it under the current call's name, and refuses the call.
[[noreturn]] void misuse(int result, const std::string& what);
std::string describe(uint64_t address, size_t bytes);

// A number that is never used twice.
void* new_handle();

template <class Object>
class Handles {
 public:
  void* add(Object object) { return add(std::make_shared<Object>(std::move(object))); }
  void* add(std::shared_ptr<Object> object) { return objects_.emplace(new_handle(), std::move(object)).first->first; }

  std::shared_ptr<Object> at(void* handle) const {
    auto found = objects_.find(handle);
    if (found == objects_.end()) misuse(CUDA_ERROR_INVALID_HANDLE, "the handle was destroyed, or never made");
    return found->second;
  }

  std::shared_ptr<Object> take(void* handle) {
    std::shared_ptr<Object> object = at(handle);
    objects_.erase(handle);
    return object;
  }

  void drop_all_of(const Context& context) {
    std::erase_if(objects_, [&](const auto& entry) { return entry.second->context == &context; });
  }

  size_t size() const { return objects_.size(); }

 private:
  std::map<void*, std::shared_ptr<Object>> objects_;
};

struct Fault {
  int result = 0;
  int skip = 0;
  int times = 0;
};

struct Gpu {
  std::mutex mutex;
  std::condition_variable_any changed;
  Options options;
  std::mt19937_64 random;
  std::function<void(const std::string&)> on_misuse;
  bool initialized = false;
  int loading_mode = CU_MODULE_LAZY_LOADING;  // the first cuInit reads it from CUDA_MODULE_LOADING
  bool paused = false;
  int broken = CUDA_SUCCESS;

  std::array<Context, kMostDevices> contexts;
  Handles<Stream> streams;
  Handles<Event> events;
  Handles<Graph> graphs;
  Handles<Graph> executables;
  Handles<Module> modules;
  Handles<Function> functions;
  std::map<uint64_t, std::shared_ptr<Allocation>> allocations;
  std::map<std::shared_ptr<Stream>, Capture> captures;

  uint64_t last_number = 0;
  std::vector<std::shared_ptr<Stream>> busy;
  Knowledge host;

  Counts counts;
  std::map<std::string, uint64_t, std::less<>> calls;
  std::map<std::string, Fault, std::less<>> faults;
  std::set<std::string, std::less<>> blocked;
  int blocked_calls = 0;
};

// Needs no lock. It is never destroyed, since programs call the driver while they exit.
Gpu& gpu();

// Each refuses the call if there is none.
Context& current_context();
std::shared_ptr<Stream> stream_named(void* handle);
// The same for a stream that is to be given work, whose context must be current.
std::shared_ptr<Stream> stream_for_work(void* handle);
// Refuses, and spoils the captures, if one forbids this thread the calls that might wait.
void forbid_during_capture();

enum class Needs : uint8_t { kNothing, kDriver, kDevice };
// Takes the lock, counts the call, applies its faults and turns a Refusal into the result.
int call(std::string_view name, Needs needs, const std::function<void()>& body);
inline int call(std::string_view name, const std::function<void()>& body) { return call(name, Needs::kDevice, body); }
// The same for a function of control.h, whose refusal is reported.
void control(std::string_view name, const std::function<void()>& body);

// Set in a thread that runs a host function.
inline thread_local bool in_host_function = false;

inline uint64_t number_of(const void* address) { return reinterpret_cast<uint64_t>(address); }

}  // namespace fake_cuda
