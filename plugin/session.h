#pragma once

#include <memory>
#include <mutex>
#include <set>
#include <unordered_map>

#include "plugin/runtime.h"

namespace sennit::plugin {

class Session;

// Something that NCCL holds by pointer and should close. After an abort it may not, so a session owns it.
class Resource {
 public:
  Resource() = default;
  Resource(const Resource&) = delete;
  Resource& operator=(const Resource&) = delete;
  virtual ~Resource() = default;

  Session& session() const { return *session_; }

 private:
  friend class Session;
  Session* session_ = nullptr;
};

// The context of one communicator rank, from init to finalize. Thread-safe.
// Tables before v11 have no contexts and no finalize. All their calls share one session without a runtime, which
// leaves the engines to its resources, so that each ends when the last of its own is closed.
class Session {
 public:
  Session() = default;
  explicit Session(uint64_t communicator) : runtime_(Runtime::start()), communicator_(communicator) {}
  virtual ~Session() = default;

  template <class T>
  T* adopt(std::unique_ptr<T> resource) {
    T* adopted = resource.get();
    own(std::move(resource));
    return adopted;
  }

  void close(Resource* resource);

 protected:
  bool has_context() const { return runtime_ != nullptr; }
  uint64_t communicator() const { return communicator_; }
  std::shared_ptr<Runtime> runtime() const { return has_context() ? runtime_ : Runtime::current(); }

  // Throws if there is no such device.
  std::shared_ptr<Engine> engine_of(int device, int traffic_class);

 private:
  void own(std::unique_ptr<Resource> resource);

  const std::shared_ptr<Runtime> runtime_;
  const uint64_t communicator_ = 0;
  std::mutex mutex_;
  std::set<std::shared_ptr<Engine>> engines_;  // kept so that no close has to wait for the end of one
  std::unordered_map<Resource*, std::unique_ptr<Resource>> resources_;
};

}  // namespace sennit::plugin
