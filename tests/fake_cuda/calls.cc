// What every call goes through, and the controls of faults and counts.
#include <pthread.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <sstream>

#include "tests/fake_cuda/gpu.h"

namespace fake_cuda {
namespace {

std::atomic<bool> forked_after_init = false;
thread_local std::string_view current_call;

[[noreturn]] void die(const std::string& why) {
  std::fputs(("fake CUDA: " + why + "\n").c_str(), stderr);
  std::abort();
}

void read_setting(const std::string& name, const std::string& value, Gpu& state) {
  Options& options = state.options;
  if (name == "fail") {
    std::istringstream parts(value);
    std::string failing;
    std::getline(parts, failing, ':');
    Fault& fault = state.faults[failing] = {.result = CUDA_ERROR_UNKNOWN, .times = 1};
    for (int* field : {&fault.result, &fault.skip, &fault.times}) {
      if (std::string digits; std::getline(parts, digits, ':')) *field = std::stoi(digits);
    }
    return;
  }
  bool known = name == "trace";
  if (known) options.trace = value;
  auto offer = [&]<class Value>(std::string_view field, Value& into) {
    if (field == name) into = static_cast<Value>(std::stoull(value)), known = true;
  };
  offer("devices", options.devices);
  offer("seed", options.seed);
  offer("memory", options.memory);
  offer("compute", options.compute);
  offer("lateness_ms", options.lateness_ms);
  offer("one_queue", options.one_queue);
  offer("allocations_wait", options.allocations_wait);
  offer("reuses_addresses", options.reuses_addresses);
  offer("mapped_by_hand", options.mapped_by_hand);
  offer("finds_races", options.finds_races);
  offer("dma_buffers", options.dma_buffers);
  offer("deadlock_seconds", options.deadlock_seconds);
  if (!known) die("there is no option '" + name + "'");
}

void read_settings(const char* settings, Gpu& state) {
  std::istringstream list(settings != nullptr ? settings : "");
  for (std::string setting; std::getline(list, setting, ',');) {
    size_t sign = setting.find('=');
    read_setting(setting.substr(0, sign), sign == std::string::npos ? "1" : setting.substr(sign + 1), state);
  }
  if (state.options.devices > kMostDevices) die("too many devices");
  state.random.seed(state.options.seed);
}

void admit(std::string_view name, Needs needs) {
  Gpu& state = gpu();
  ++state.counts.calls;
  auto counted = state.calls.find(name);
  ++(counted != state.calls.end() ? counted->second : state.calls[std::string(name)]);
  if (!state.options.trace.empty() && name.starts_with(state.options.trace)) {
    std::fputs(("stand-in: " + std::string(name) + "\n").c_str(), stderr);
  }
  if (in_host_function) misuse(CUDA_ERROR_NOT_PERMITTED, "a host function must not call CUDA");
  ++state.blocked_calls;
  state.changed.wait(state.mutex, [&] { return !state.blocked.contains(name); });
  --state.blocked_calls;
  if (auto found = state.faults.find(name); found != state.faults.end()) {
    Fault& fault = found->second;
    if (fault.skip > 0) {
      --fault.skip;
    } else if (fault.times > 0) {
      --fault.times;
      refuse(fault.result);
    }
  }
  require(needs == Needs::kNothing || state.initialized, CUDA_ERROR_NOT_INITIALIZED);
  require(needs != Needs::kDevice || state.broken == CUDA_SUCCESS, state.broken);
}

std::map<std::string, size_t> census() {
  Gpu& state = gpu();
  std::map<std::string, size_t> kinds = {
      {"context", std::ranges::count_if(state.contexts, [](const Context& each) { return each.references > 0; })},
      {"module", state.modules.size()},
      {"stream", state.streams.size()},
      {"event", state.events.size()},
      {"graph", state.graphs.size() + state.executables.size()},
      {"device allocation", 0},
      {"pinned allocation", 0},
      {"registration", 0}};
  for (const auto& [address, memory] : state.allocations) {
    const char* on_host = memory->kind == Kind::kPinned ? "pinned allocation" : "registration";
    ++kinds[memory->on_device() ? "device allocation" : on_host];
  }
  return kinds;
}

}  // namespace

Gpu& gpu() {
  static Gpu* const kState = [] {
    auto* state = new Gpu;
    read_settings(std::getenv("FAKE_CUDA"), *state);
    return state;
  }();
  return *kState;
}

void* new_handle() {
  static uint64_t last = 0xc0da0000;
  return reinterpret_cast<void*>(last += 16);
}

void report(const std::string& misuse) {
  if (!gpu().on_misuse) die(misuse);
  gpu().on_misuse(misuse);
}

void misuse(int result, const std::string& what) {
  report(std::string(current_call) + ": " + what);
  refuse(result);
}

std::string describe(uint64_t address, size_t bytes) {
  std::ostringstream words;
  words << bytes << " bytes at 0x" << std::hex << address;
  return words.str();
}

int call(std::string_view name, Needs needs, const std::function<void()>& body) {
  if (forked_after_init) return CUDA_ERROR_NOT_INITIALIZED;
  std::lock_guard lock(gpu().mutex);
  current_call = name;
  try {
    admit(name, needs);
    body();
  } catch (const Refusal& refusal) {
    return refusal.result;
  }
  return CUDA_SUCCESS;
}

void control(std::string_view name, const std::function<void()>& body) {
  std::lock_guard lock(gpu().mutex);
  current_call = name;
  try {
    body();
  } catch (const Refusal& refusal) {
    report(std::string(name) + " fails with CUDA error " + std::to_string(refusal.result));
  }
}

int cuInit(unsigned flags) {
  static const int kWatchesForks = pthread_atfork(nullptr, nullptr, [] { forked_after_init = true; });
  return call("cuInit", Needs::kNothing, [&] {
    require(flags == 0 && kWatchesForks == 0);
    require(gpu().options.devices > 0, CUDA_ERROR_NO_DEVICE);
    const char* loading = gpu().initialized ? nullptr : std::getenv("CUDA_MODULE_LOADING");
    if (loading != nullptr && std::string_view(loading) == "EAGER") gpu().loading_mode = CU_MODULE_EAGER_LOADING;
    gpu().initialized = true;
  });
}

// These two work in a forked child as well.
int cuGetErrorName(int result, const char** name) {
  *name = nullptr;
#define FAKE_CUDA_NAME(constant, value) \
  if (std::string_view(#constant).starts_with("CUDA_") && result == (value)) *name = #constant;
  FAKE_CUDA_CONSTANTS(FAKE_CUDA_NAME)
  return *name != nullptr ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

int cuGetErrorString(int result, const char** words) {
  switch (result) {
    case CUDA_ERROR_OUT_OF_MEMORY: *words = "out of memory"; break;
    case CUDA_ERROR_NOT_INITIALIZED: *words = "initialization error"; break;
    case CUDA_ERROR_NO_DEVICE: *words = "no CUDA-capable device is detected"; break;
    case CUDA_ERROR_ILLEGAL_ADDRESS: *words = "an illegal memory access was encountered"; break;
    default: return cuGetErrorName(result, words);
  }
  return CUDA_SUCCESS;
}

void reset(const Options& options) {
  Gpu& state = gpu();
  std::lock_guard lock(state.mutex);
  state.options = options;
  read_settings("", state);
  state.paused = false;
  state.broken = CUDA_SUCCESS;
  state.counts = {};
  state.calls.clear();
  state.faults.clear();
  state.blocked.clear();
  let_go(nullptr);
}

void on_misuse(std::function<void(const std::string&)> handler) {
  std::lock_guard lock(gpu().mutex);
  gpu().on_misuse = std::move(handler);
}

void fail_call(const std::string& call, int result, int skip, int times) {
  std::lock_guard lock(gpu().mutex);
  gpu().faults[call] = {result, skip, times};
}

int failures_pending() {
  std::lock_guard lock(gpu().mutex);
  int pending = 0;
  for (const auto& [name, fault] : gpu().faults) pending += fault.times;
  return pending;
}

void block_call(const std::string& call) {
  std::lock_guard lock(gpu().mutex);
  gpu().blocked.insert(call);
}

void unblock_call(const std::string& call) {
  std::lock_guard lock(gpu().mutex);
  gpu().blocked.erase(call);
  gpu().changed.notify_all();
}

int blocked_calls() {
  std::lock_guard lock(gpu().mutex);
  return gpu().blocked_calls;
}

Counts counts() {
  std::lock_guard lock(gpu().mutex);
  return gpu().counts;
}

uint64_t calls(const std::string& call) {
  std::lock_guard lock(gpu().mutex);
  return gpu().calls[call];
}

std::string leaks() {
  std::lock_guard lock(gpu().mutex);
  std::string list;
  for (const auto& [kind, count] : census()) {
    if (count == 0 || kind == "context" || kind == "module") continue;
    list += (list.empty() ? "" : ", ") + std::to_string(count) + " " + kind;
  }
  return list;
}

int alive(const std::string& kind) {
  std::lock_guard lock(gpu().mutex);
  return static_cast<int>(census().at(kind));
}

FAKE_CUDA_EXPORT void fake_cuda_reset(const char* options) {
  reset();
  std::lock_guard lock(gpu().mutex);
  read_settings(options, gpu());
}

FAKE_CUDA_EXPORT void fake_cuda_fail_call(const char* call, int result, int skip, int times) {
  fail_call(call, result, skip, times);
}

FAKE_CUDA_EXPORT uint64_t fake_cuda_count(const char* name) {
  if (std::string_view(name).starts_with("cu")) return calls(name);
  Counts all = counts();
  const std::map<std::string_view, uint64_t> by_name = {
      {"calls", all.calls},
      {"bytes_to_device", all.bytes_to_device},
      {"bytes_to_host", all.bytes_to_host},
      {"bytes_within_device", all.bytes_within_device},
      {"pageable_copies", all.pageable_copies},
      {"launches", all.launches},
      {"most_blocks", all.most_blocks},
      {"allocations", all.allocations},
      {"loads", all.loads},
      {"waits", all.waits},
      {"device_waits", all.device_waits},
      {"pending", pending()},
  };
  return by_name.at(name);
}

}  // namespace fake_cuda
