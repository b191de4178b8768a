#include "plugin/adapters.h"

#include <mutex>
#include <set>

namespace sennit::plugin::adapters {

const char* lasting(const std::string& string) {
  static std::mutex mutex;
  static auto* const kStrings = new std::set<std::string>;
  std::scoped_lock lock(mutex);
  return string.empty() ? nullptr : kStrings->insert(string).first->c_str();
}

net::LastingMemory memory_of(void* data, size_t size, int kind) {
  if (kind != abi::kHostMemory && kind != abi::kCudaMemory) {
    fail(Fault::kInvalidArgument, "memory is of type 1 (host) or 2 (CUDA), not {}", kind);
  }
  return {.data = static_cast<std::byte*>(data), .bytes = size, .on_gpu = kind == abi::kCudaMemory};
}

Result register_dma_buffer(void* comm, void* data, size_t size, int kind, uint64_t offset, int descriptor,
                           void** memory) {
  *memory = nullptr;
  return guarded("regMrDmaBuf", [&] {
    net::LastingMemory lasting = memory_of(data, size, kind);
    lasting.dma_buffer = descriptor;  // with -1, NCCL's own net registers by address too
    lasting.offset = offset;
    *memory = from_nccl<Comm>(comm).register_memory(lasting);
  });
}

Result deregister_memory(void* comm, void* memory) {
  if (memory == nullptr) return Result::kSuccess;
  return guarded("deregMr", [&] { from_nccl<Comm>(comm).deregister_memory(static_cast<Registration*>(memory)); });
}

Result test(void* request, int* done, int* size) {
  *done = 0;
  return guarded("a transfer", [&] {
    if (request == nullptr) fail(Fault::kInvalidArgument, "the request is null");
    std::optional<size_t> bytes = static_cast<Request*>(request)->test();
    *done = bytes ? 1 : 0;
    if (bytes && size != nullptr) *size = static_cast<int>(*bytes);
  });
}

Result close(void* resource) {
  if (resource == nullptr) return Result::kSuccess;
  auto* closed = static_cast<Resource*>(resource);
  return guarded("close", [&] { closed->session().close(closed); });
}

}  // namespace sennit::plugin::adapters
