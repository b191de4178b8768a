#pragma once

#include <atomic>
#include <span>

#include "plugin/member.h"

namespace sennit::plugin {

// A group that has not been joined yet.
struct CollNetListener final : Resource {
  std::unique_ptr<Group> group;       // null if listening failed, and after `connect`
  net::Endpoint* endpoint = nullptr;  // the group's
  std::unique_ptr<GpuSeat> seat;      // only of a group that will reduce on the GPU
};

// A failed init is how every release of NCCL lets a plugin go without its CollNet, and it leaves no context behind.
// Throws Declined where CollNet is left out; the net has logged why.
void require_collnet(const Runtime& runtime);

class CollNetSession final : public Session {
 public:
  CollNetSession() = default;
  // Throws Declined where CollNet is left out.
  explicit CollNetSession(uint64_t communicator);

  // Logs it if CollNet was enabled and carried nothing.
  ~CollNetSession() override;

  // NCCL hangs if this fails on one rank. So a failure only marks the handle, and `connect` then fails on all.
  CollNetListener* listen(int device, std::span<std::byte> handle);

  // Blocks, and returns on all members or throws on all.
  Member* connect(CollNetListener& listener, std::span<void* const> handles, int rank);

 private:
  int traffic_class() const;

  const bool enabled_ = false;
  std::atomic<bool> listened_{false};
  std::atomic<bool> connected_{false};
  std::atomic<bool> used_{false};
};

}  // namespace sennit::plugin
