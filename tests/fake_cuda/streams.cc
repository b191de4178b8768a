// Streams, events, values in memory, host functions, and the controls of time.
#include <algorithm>

#include "tests/fake_cuda/gpu.h"

namespace fake_cuda {
namespace {

int create_stream(std::string_view name, void** handle, unsigned flags, int priority) {
  return call(name, [&] {
    require(flags <= CU_STREAM_NON_BLOCKING);
    *handle = gpu().streams.add(Stream{&current_context(), flags == 0, std::clamp(priority, kGreatestPriority, 0)});
  });
}

// "Not ready" is too common for an exception.
int call_to_poll(std::string_view name, const std::function<bool()>& has_ended) {
  bool ended = false;
  int result = call(name, [&] { ended = has_ended(); });
  return result == CUDA_SUCCESS && !ended ? CUDA_ERROR_NOT_READY : result;
}

Works ends_of_stream(void* handle) {
  std::shared_ptr<Stream> stream = stream_named(handle);
  if (auto capture = gpu().captures.find(stream); capture != gpu().captures.end()) {
    capture->second.invalid = true;
    refuse(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
  }
  forbid_during_capture();
  return ends_of(*stream);
}

// An event that was never recorded has nothing to wait for.
Works ends_of_event(void* handle) {
  forbid_during_capture();
  std::shared_ptr<Work> record = gpu().events.at(handle)->record;
  return record ? Works{record} : Works{};
}

void refuse_to_capture(const std::shared_ptr<Stream>& stream) {
  if (gpu().captures.contains(stream)) misuse(CUDA_ERROR_NOT_SUPPORTED, "the stand-in does not capture events");
}

template <class Value>
Access flag_at(uint64_t address, bool writes) {
  Access flag = access_to(address, sizeof(Value), writes);
  if (address % sizeof(Value) != 0) misuse(CUDA_ERROR_INVALID_VALUE, "the address is not aligned");
  return flag;
}

template <class Value>
int wait_value(const char* name, void* stream, uint64_t address, Value value, unsigned how) {
  return call(name, [&] {
    require(how <= CU_STREAM_WAIT_VALUE_NOR, CUDA_ERROR_NOT_SUPPORTED);
    Access flag = flag_at<Value>(address, false);
    auto reached = [=] {
      if (flag.memory->freed) return true;
      Value found = std::atomic_ref(*reinterpret_cast<Value*>(flag.contents())).load(std::memory_order_acquire);
      switch (how) {
        case CU_STREAM_WAIT_VALUE_EQ: return found == value;
        case CU_STREAM_WAIT_VALUE_AND: return (found & value) != 0;
        case CU_STREAM_WAIT_VALUE_NOR: return static_cast<Value>(~(found | value)) != 0;
        default: return static_cast<std::make_signed_t<Value>>(found - value) >= 0;
      }
    };
    submit(stream_for_work(stream), {.name = name, .accesses = {flag}, .may_start = reached, .is_flag = true});
  });
}

template <class Value>
int write_value(const char* name, void* stream, uint64_t address, Value value) {
  return call(name, [&] {
    Access flag = flag_at<Value>(address, true);
    auto write = [=] {
      std::atomic_ref(*reinterpret_cast<Value*>(flag.contents())).store(value, std::memory_order_release);
    };
    submit(stream_for_work(stream), {.name = name,
                                     .accesses = {flag},
                                     .run = write,
                                     .is_flag = true,
                                     .starts_unasked = true,
                                     .seen_by_host = true});
  });
}

}  // namespace

std::shared_ptr<Stream> stream_named(void* handle) {
  if (number_of(handle) > kPerThreadStream) return gpu().streams.at(handle);
  Context& context = current_context();
  if (number_of(handle) == kPerThreadStream) {
    static thread_local const uint64_t kThread = ++gpu().last_number;
    std::shared_ptr<Stream>& own = context.per_thread[kThread];
    return own ? own : own = std::make_shared<Stream>(Stream{.context = &context});
  }
  for (const auto& [stream, capture] : gpu().captures) {
    require(stream->context != &context || !stream->blocking, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
  }
  return context.legacy;
}

std::shared_ptr<Stream> stream_for_work(void* handle) {
  std::shared_ptr<Stream> stream = stream_named(handle);
  if (stream->context != &current_context()) misuse(CUDA_ERROR_INVALID_HANDLE, "the stream's context is not current");
  return stream;
}

int cuStreamCreate(void** handle, unsigned flags) { return create_stream("cuStreamCreate", handle, flags, 0); }

int cuStreamCreateWithPriority(void** handle, unsigned flags, int priority) {
  return create_stream("cuStreamCreateWithPriority", handle, flags, priority);
}

// Its work still runs.
int cuStreamDestroy_v2(void* handle) {
  return call("cuStreamDestroy", Needs::kDriver, [&] { gpu().captures.erase(gpu().streams.take(handle)); });
}

int cuStreamGetCtx(void* handle, void** context) {
  return call("cuStreamGetCtx", Needs::kDriver, [&] { *context = stream_named(handle)->context; });
}

int cuStreamGetPriority(void* handle, int* priority) {
  return call("cuStreamGetPriority", [&] { *priority = stream_named(handle)->priority; });
}

int cuStreamQuery(void* handle) {
  return call_to_poll("cuStreamQuery", [&] { return poll(ends_of_stream(handle)); });
}

int cuStreamSynchronize(void* handle) {
  return call("cuStreamSynchronize", [&] { wait_for(ends_of_stream(handle)); });
}

int cuStreamWaitEvent(void* handle, void* event, unsigned flags) {
  return call("cuStreamWaitEvent", [&] {
    require(flags == 0);
    std::shared_ptr<Stream> stream = stream_for_work(handle);
    refuse_to_capture(stream);
    submit(stream, {.name = "cuStreamWaitEvent"}, gpu().events.at(event)->record);
  });
}

int cuStreamWaitValue32_v2(void* stream, uint64_t address, uint32_t value, unsigned how) {
  return wait_value("cuStreamWaitValue32", stream, address, value, how);
}

int cuStreamWaitValue64_v2(void* stream, uint64_t address, uint64_t value, unsigned how) {
  return wait_value("cuStreamWaitValue64", stream, address, value, how);
}

int cuStreamWriteValue32_v2(void* stream, uint64_t address, uint32_t value, unsigned /*flags*/) {
  return write_value("cuStreamWriteValue32", stream, address, value);
}

int cuStreamWriteValue64_v2(void* stream, uint64_t address, uint64_t value, unsigned /*flags*/) {
  return write_value("cuStreamWriteValue64", stream, address, value);
}

int cuLaunchHostFunc(void* stream, void (*function)(void*), void* argument) {
  return call("cuLaunchHostFunc", [&] {
    auto run = [=] {
      in_host_function = true;
      function(argument);
    };
    submit(
        stream_for_work(stream),
        {.name = "a host function", .run = run, .on_own_thread = true, .starts_unasked = true, .seen_by_host = true});
  });
}

int cuEventCreate(void** handle, unsigned flags) {
  return call("cuEventCreate", [&] {
    *handle = gpu().events.add(Event{&current_context(), (flags & CU_EVENT_DISABLE_TIMING) == 0});
  });
}

int cuEventDestroy_v2(void* handle) {
  return call("cuEventDestroy", Needs::kDriver, [&] { gpu().events.take(handle); });
}

int cuEventRecord(void* handle, void* stream_handle) {
  return call("cuEventRecord", [&] {
    std::shared_ptr<Event> event = gpu().events.at(handle);
    std::shared_ptr<Stream> stream = stream_for_work(stream_handle);
    if (event->context != stream->context) misuse(CUDA_ERROR_INVALID_HANDLE, "the event is of another context");
    refuse_to_capture(stream);
    event->record = submit(stream, {.name = "cuEventRecord"});
  });
}

int cuEventQuery(void* handle) {
  return call_to_poll("cuEventQuery", [&] { return poll(ends_of_event(handle)); });
}

int cuEventSynchronize(void* handle) {
  return call("cuEventSynchronize", [&] { wait_for(ends_of_event(handle)); });
}

int cuEventElapsedTime_v2(float* milliseconds, void* first, void* second) {
  return call("cuEventElapsedTime", [&] {
    auto time_of = [](void* handle) {
      std::shared_ptr<Event> event = gpu().events.at(handle);
      require(event->timed && event->record, CUDA_ERROR_INVALID_HANDLE);
      require(event->record->ended, CUDA_ERROR_NOT_READY);
      return event->record->ended_at;
    };
    *milliseconds = std::chrono::duration<float, std::milli>(time_of(second) - time_of(first)).count();
  });
}

// The name before CUDA 12.8, which the driver keeps.
FAKE_CUDA_EXPORT int cuEventElapsedTime(float* milliseconds, void* first, void* second) {
  return cuEventElapsedTime_v2(milliseconds, first, second);
}

void hold(void* stream) {
  control("hold", [&] { submit(stream_named(stream), {.name = "a held kernel", .held = true}); });
}

void release(void* stream) {
  control("release", [&] { let_go(stream_named(stream).get()); });
}

void pause() {
  control("pause", [] { gpu().paused = true; });
}

void resume() {
  control("resume", [] {
    gpu().paused = false;
    wake();
  });
}

void enqueue(void* stream, std::function<void()> kernel, Start start) {
  control("enqueue", [&] {
    submit(stream_named(stream), {.name = "a test's kernel",
                                  .run = std::move(kernel),
                                  .on_own_thread = true,
                                  .starts_unasked = start == Start::kUnasked});
  });
}

size_t pending() {
  size_t count = 0;
  control("pending", [&] {
    for (const auto& stream : gpu().busy) count += stream->queue.size();
  });
  return count;
}

FAKE_CUDA_EXPORT void fake_cuda_hold(void* stream) { hold(stream); }
FAKE_CUDA_EXPORT void fake_cuda_release(void* stream) { release(stream); }
FAKE_CUDA_EXPORT void fake_cuda_enqueue(void* stream, void (*kernel)(void*), void* argument) {
  enqueue(stream, [=] { kernel(argument); });
}

}  // namespace fake_cuda
