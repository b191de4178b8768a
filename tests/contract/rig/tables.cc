#include "tests/contract/rig/tables.h"

#include <algorithm>

#include "tests/contract/rig/logger.h"

namespace contract {
namespace {

constexpr int kAbsent = -1;
void* const kNoProfilerHandle = nullptr;

int profiler_callback(void** /*event*/, int /*type*/, void* /*parent*/, int64_t /*plugin*/, void* /*data*/) {
  return kSuccess;
}

// An argument array that NCCL keeps on its stack: it is garbage as soon as the call returns.
template <class T>
class Fleeting {
 public:
  explicit Fleeting(size_t count) : items_(count) {}
  Fleeting(const Fleeting&) = delete;
  Fleeting& operator=(const Fleeting&) = delete;
  ~Fleeting() { std::fill_n(reinterpret_cast<volatile char*>(items_.data()), items_.size() * sizeof(T), 0x5a); }

  T& operator[](size_t index) { return items_[index]; }
  T* data() { return items_.data(); }

 private:
  std::vector<T> items_;
};

struct Part {
  void* region;
  void* address;
  uint64_t size;
};

// In v8 the size has 32 bits, and what follows it is padding.
Part part_of(int version, void* region, void* address, size_t size) {
  return {region, address, version == 8 ? size | uint64_t{kStaleInt} << 32 : size};
}

}  // namespace

size_t properties_bytes(int version) {
  constexpr std::array<size_t, 7> kSizes = {48, 56, 64, 104, 104, 112, 128};
  return kSizes.at(version - kOldestNet);
}

Properties read_properties(int version, const void* raw) {
  // One offset for each version from v6 to v12.
  auto read = [&]<class T>(T& field, std::array<int, 7> offsets) {
    int offset = offsets.at(version - kOldestNet);
    if (offset != kAbsent) field = read_at<T>(raw, offset);
  };
  Properties result;
  const char* pci_path = read_at<const char*>(raw, 8);
  result.name = read_at<const char*>(raw, 0);
  result.pci_path = pci_path != nullptr ? pci_path : "";
  result.guid = read_at<uint64_t>(raw, 16);
  result.memories = read_at<int>(raw, 24);
  read(result.global_registration, {kAbsent, kAbsent, 28, 28, 28, 28, 28});
  read(result.force_flush, {kAbsent, kAbsent, kAbsent, 32, 32, 32, 32});
  read(result.speed, {28, 28, 32, 36, 36, 36, 36});
  read(result.port, {32, 32, 36, 40, 40, 40, 40});
  read(result.latency, {36, 36, 40, 44, 44, 44, 44});
  read(result.max_comms, {40, 40, 44, 48, 48, 48, 48});
  read(result.max_recvs, {44, 44, 48, 52, 52, 52, 52});
  read(result.device_type, {kAbsent, 48, 52, 56, 56, 56, 56});
  read(result.device_version, {kAbsent, 52, 56, 60, 60, 60, 60});
  read(result.max_p2p_bytes, {kAbsent, kAbsent, kAbsent, 88, 88, 88, 104});
  read(result.max_coll_bytes, {kAbsent, kAbsent, kAbsent, 96, 96, 96, 112});
  read(result.max_multi_request, {kAbsent, kAbsent, kAbsent, kAbsent, kAbsent, 104, 120});
  read(result.rail, {kAbsent, kAbsent, kAbsent, kAbsent, kAbsent, kAbsent, 124});
  read(result.plane, {kAbsent, kAbsent, kAbsent, kAbsent, kAbsent, kAbsent, 126});
  int merged = 0;
  read(merged, {kAbsent, kAbsent, kAbsent, 64, 64, 64, 64});
  for (int i = 0; i < std::min(merged, version < 12 ? 4 : 8); ++i) {
    result.merged_devices.push_back(read_at<int>(raw, 68 + i * sizeof(int)));
  }
  return result;
}

int DeviceTable::listen(void* context, int device, void* handle, void** listener) const {
  return has_contexts() ? call(4, context, device, handle, listener) : call(4, device, handle, listener);
}

int DeviceTable::reg_mr(void* comm, void* data, size_t size, int memory, void** region) const {
  if (version() < 8) return call(7, comm, data, static_cast<int>(size), memory, region);
  return call(7, comm, data, size, memory, region);
}

int NetTable::init(void** context, uint64_t comm_id, int traffic_class) const {
  if (version() < 10) return call(1, &logger);
  if (version() == 10) return call(1, &logger, &profiler_callback);
  Fleeting<int> config(1);
  config[0] = traffic_class;
  return call(1, context, comm_id, config.data(), &logger, &profiler_callback);
}

int NetTable::connect(void* context, int device, int traffic_class, void* handle, void** comm,
                      void** device_handle) const {
  if (version() == 6) return call(5, device, handle, comm);
  if (version() < 10) return call(5, device, handle, comm, device_handle);
  if (version() == 10) return call(5, device, &traffic_class, handle, comm, device_handle);
  return call(5, context, device, handle, comm, device_handle);
}

int NetTable::accept(void* listener, void** comm, void** device_handle) const {
  return version() == 6 ? call(6, listener, comm) : call(6, listener, comm, device_handle);
}

int NetTable::isend(void* comm, void* data, size_t size, int tag, void* region, void** request) const {
  if (version() < 9) return call(10, comm, data, static_cast<int>(size), tag, region, request);
  if (version() == 9) return call(10, comm, data, size, tag, region, request);
  return call(10, comm, data, size, tag, region, kNoProfilerHandle, request);
}

int NetTable::irecv(void* comm, std::span<const std::span<std::byte>> buffers, std::span<const int> tags, void* region,
                    bool profiled, void** request) const {
  size_t count = buffers.size();
  Fleeting<void*> data(count);
  Fleeting<size_t> wide_sizes(count);
  Fleeting<int> narrow_sizes(count);
  Fleeting<int> own_tags(count);
  Fleeting<void*> regions(count);
  Fleeting<void*> profiler_handles(count);
  for (size_t i = 0; i < count; ++i) {
    data[i] = buffers[i].data();
    wide_sizes[i] = buffers[i].size();
    narrow_sizes[i] = static_cast<int>(buffers[i].size());
    own_tags[i] = tags[i];
    regions[i] = region;
  }
  int n = static_cast<int>(count);
  void* sizes = version() < 9 ? static_cast<void*>(narrow_sizes.data()) : wide_sizes.data();
  if (version() < 10) return call(11, comm, n, data.data(), sizes, own_tags.data(), regions.data(), request);
  return call(11, comm, n, data.data(), sizes, own_tags.data(), regions.data(),
              profiled ? profiler_handles.data() : nullptr, request);
}

int NetTable::iflush(void* comm, void* data, int size, void* region, void** request) const {
  return call(12, comm, 1, &data, &size, &region, request);
}

int CollTable::init(void** context, uint64_t comm_id) const {
  return has_contexts() ? call(1, context, comm_id, &logger) : call(1, &logger);
}

int CollTable::iallreduce(void* comm, void* send, void* receive, size_t count, Type type, Op op, void* send_region,
                          void* receive_region, void** request) const {
  if (version() < 9) {
    return call(10, comm, send, receive, static_cast<int>(count), type, op, send_region, receive_region, request);
  }
  return call(10, comm, send, receive, count, type, op, send_region, receive_region, request);
}

int CollTable::iallgather(void* comm, void* share, void* whole, const Window& window, void* region, void** request,
                          void* share_region) const {
  Fleeting<Part> parts(1);
  parts[0] = part_of(version(), region, whole, window.bytes);
  return call(11, comm, share, 1, parts.data(), window.block_bytes, window.offset, window.bytes,
              share_region != nullptr ? share_region : region, request);
}

int CollTable::ireducescatter(void* comm, void* whole, void* share, const Window& window, Type type, Op op,
                              void* region, void** request, void* share_region) const {
  Fleeting<Part> parts(1);
  parts[0] = part_of(version(), region, whole, window.bytes);
  return call(12, comm, 1, parts.data(), share, window.block_bytes, window.offset, window.bytes, type, op,
              share_region != nullptr ? share_region : region, request);
}

}  // namespace contract
