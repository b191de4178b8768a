// Copies and fills, which wait for the device no more than CUDA promises and no less than it allows.
#include <cstring>
#include <optional>

#include "tests/fake_cuda/gpu.h"

namespace fake_cuda {
namespace {

// The driver stages a copy from pageable memory up to this size without waiting for the stream.
constexpr size_t kStagedAtOnce = 64 << 10;

enum class Side : uint8_t { kAny, kHost, kDevice };

struct End {
  uint64_t address;
  Side side;
};

// Empty for pageable memory. Pinned memory has a device address too.
std::optional<Access> resolve(End end, size_t bytes, bool writes) {
  if (end.address == 0) misuse(CUDA_ERROR_INVALID_VALUE, "the address is null");
  if (end.side != Side::kDevice && is_pageable(end.address)) return std::nullopt;
  Access access = access_to(end.address, bytes, writes);
  if (end.side == Side::kHost && access.memory->kind == Kind::kDevice) {
    misuse(CUDA_ERROR_INVALID_VALUE, describe(end.address, bytes) + " are device memory, not the host's");
  }
  return access;
}

// An empty `handle` makes it one of the calls without "Async".
void copy(std::string_view name, End to, End from, size_t bytes, std::optional<void*> handle) {
  std::shared_ptr<Stream> stream = stream_for_work(handle.value_or(nullptr));
  if (bytes == 0) return;
  std::optional<Access> target = resolve(to, bytes, true);
  std::optional<Access> source = resolve(from, bytes, false);
  if (to.address < from.address + bytes && from.address < to.address + bytes && to.address != from.address) {
    misuse(CUDA_ERROR_INVALID_VALUE, "the source and the destination overlap");
  }
  bool to_device = target && target->memory->on_device();
  bool from_device = source && source->memory->on_device();
  Counts& counts = gpu().counts;
  if (to_device) (from_device ? counts.bytes_within_device : counts.bytes_to_device) += bytes;
  if (from_device && !to_device) counts.bytes_to_host += bytes;
  if (!target || !source) {
    ++counts.pageable_copies;
    require(!gpu().captures.contains(stream), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
  }

  Task task{.name = std::string(name)};
  std::byte* into = target ? target->contents() : reinterpret_cast<std::byte*>(to.address);
  const std::byte* out_of = source ? source->contents() : reinterpret_cast<const std::byte*>(from.address);
  if (target) task.accesses.push_back(*target);
  if (source) task.accesses.push_back(*source);
  bool staged = !source && to_device;
  if (staged) {
    if (!handle || bytes > kStagedAtOnce) wait_for(ends_of(*stream));
    task.run = [=, stage = std::vector(out_of, out_of + bytes)] { std::memcpy(into, stage.data(), bytes); };
  } else {
    task.run = [=] { std::memmove(into, out_of, bytes); };
  }
  std::shared_ptr<Work> work = submit(stream, std::move(task));

  bool waits = !target || (!to_device && !from_device);
  if (!handle) waits = !to_device || (!from_device && !staged) || target->memory->synchronizes_copies;
  if (waits && work) wait_for({work});
}

int call_to_copy(std::string_view name, End to, End from, size_t bytes, std::optional<void*> stream = std::nullopt) {
  return call(name, [&] { copy(name, to, from, bytes, stream); });
}

int call_to_fill(std::string_view name, uint64_t address, unsigned char value, size_t bytes, void* handle) {
  return call(name, [&] {
    std::shared_ptr<Stream> stream = stream_for_work(handle);
    if (bytes == 0) return;
    Access target = access_to(address, bytes, true);
    submit(stream, {.name = std::string(name), .accesses = {target}, .run = [=] {
                      std::memset(target.contents(), value, bytes);
                    }});
  });
}

End host(const void* address) { return {number_of(address), Side::kHost}; }
End device(uint64_t address) { return {address, Side::kDevice}; }

}  // namespace

int cuMemcpy(uint64_t to, uint64_t from, size_t bytes) {
  return call_to_copy("cuMemcpy", {to, Side::kAny}, {from, Side::kAny}, bytes);
}

int cuMemcpyHtoD_v2(uint64_t to, const void* from, size_t bytes) {
  return call_to_copy("cuMemcpyHtoD", device(to), host(from), bytes);
}

int cuMemcpyDtoH_v2(void* to, uint64_t from, size_t bytes) {
  return call_to_copy("cuMemcpyDtoH", host(to), device(from), bytes);
}

int cuMemcpyDtoD_v2(uint64_t to, uint64_t from, size_t bytes) {
  return call_to_copy("cuMemcpyDtoD", device(to), device(from), bytes);
}

int cuMemcpyAsync(uint64_t to, uint64_t from, size_t bytes, void* stream) {
  return call_to_copy("cuMemcpyAsync", {to, Side::kAny}, {from, Side::kAny}, bytes, stream);
}

int cuMemcpyHtoDAsync_v2(uint64_t to, const void* from, size_t bytes, void* stream) {
  return call_to_copy("cuMemcpyHtoDAsync", device(to), host(from), bytes, stream);
}

int cuMemcpyDtoHAsync_v2(void* to, uint64_t from, size_t bytes, void* stream) {
  return call_to_copy("cuMemcpyDtoHAsync", host(to), device(from), bytes, stream);
}

int cuMemcpyDtoDAsync_v2(uint64_t to, uint64_t from, size_t bytes, void* stream) {
  return call_to_copy("cuMemcpyDtoDAsync", device(to), device(from), bytes, stream);
}

int cuMemsetD8_v2(uint64_t address, unsigned char value, size_t bytes) {
  return call_to_fill("cuMemsetD8", address, value, bytes, nullptr);
}

int cuMemsetD8Async(uint64_t address, unsigned char value, size_t bytes, void* stream) {
  return call_to_fill("cuMemsetD8Async", address, value, bytes, stream);
}

}  // namespace fake_cuda
