#pragma once

// The built library on a host whose RDMA ports and GPU are fakes. The fake fabric lies within one process, so both ends
// of every connection do too.

#include "tests/contract/rig/connection.h"
#include "tests/contract/rig/suites.h"
#include "tests/fake_verbs/control.h"

namespace contract {

// How the ports can register GPU memory.
enum class Gpu : uint8_t { kNone, kPeerMemory, kDmaBuf, kBoth };

struct FakeHost {
  Gpu gpu = Gpu::kBoth;
  std::vector<std::string> settings = {};
  std::vector<fake_verbs::Device> devices = fake_verbs::roce_devices(2);
  fake_verbs::Options options = {};
};

class OnFakeHost : public Case {
 protected:
  // In a process of its own.
  void run_on(const FakeHost& host, const std::function<void()>& body);
};

// Both ends of a connection.
class Pair {
 public:
  Pair(Communicator& communicator, int from_device, int to_device)
      : Pair(communicator, from_device, communicator, to_device) {}
  Pair(Communicator& from, int from_device, Communicator& to, int to_device);

  Connection& out() { return *out_; }
  Connection& in() { return *in_; }

  void pass_host_message(size_t size);

 private:
  std::optional<Connection> out_;
  std::optional<Connection> in_;
};

// Registered memory of any kind. A dma-buf's descriptor is closed at once, as NCCL closes it.
class Area {
 public:
  Area(const Comm& comm, Memory kind, size_t size);

  Bytes part(size_t offset, size_t size) const { return bytes_.subspan(offset, size); }
  Registration& registration() { return *registration_; }

  void write(size_t offset, std::span<const std::byte> bytes);
  std::vector<std::byte> read(size_t offset, size_t size) const;

 private:
  // The registered part of a dma-buf starts this far in.
  static constexpr size_t kLead = 8 * kKiB;

  std::optional<Buffer> host_;
  std::optional<fake_verbs::GpuMemory> gpu_;
  Bytes bytes_;
  std::optional<Registration> registration_;
};

std::vector<std::byte> noise_bytes(size_t size, size_t position);

}  // namespace contract
