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

Result devices(int* count) {
  *count = 0;
  return guarded("devices", [&] { *count = Runtime::current()->device_count(); });
}

Result deregister_memory(void* comm, void* memory) {
  if (memory == nullptr) return Result::kSuccess;
  return guarded("deregMr", [&] { from_nccl<Comm>(comm).deregister_memory(static_cast<Region*>(memory)); });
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
