#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>

namespace sennit::net {

// An endpoint numbers its RDMA ports from 0, and has at most this many. A set of them is a bit mask.
inline constexpr int kMostPorts = 8;
using PortSet = uint8_t;
inline constexpr PortSet kAllPorts = 0xff;

// Where a peer may write a message: the address of its first byte, and a key for each port that can take it.
struct Window {
  uint64_t address = 0;
  std::array<uint32_t, kMostPorts> keys{};
  PortSet ports = 0;
  bool on_gpu = false;
  std::array<uint8_t, 6> unused{};

  explicit operator bool() const { return ports != 0; }
  bool opens_to(int port) const { return (ports >> port & 1) != 0; }
};

// Memory that RDMA ports may read and write for as long as this lives. Used under the endpoint's lock.
class Pinned {
 public:
  struct Keys {
    uint32_t local = 0;
    uint32_t remote = 0;
  };

  virtual ~Pinned() = default;
  // The CPU must not touch such memory, so no other transport can carry it.
  virtual bool on_gpu() const = 0;
  // May register the memory with that port first. Nothing if that fails.
  virtual std::optional<Keys> keys_for(int port) = 0;
};

// Memory that a caller promises to keep mapped for as long as it is pinned.
struct LastingMemory {
  std::byte* data = nullptr;
  size_t bytes = 0;
  bool on_gpu = false;
  int dma_buffer = -1;  // if not -1, the memory is this descriptor's from `offset`. It may be closed after pinning
  uint64_t offset = 0;
};

// Pins the memory of transfers that come without.
class Pinner {
 public:
  virtual ~Pinner() = default;
  // Good until the transfer ends. Null if the memory has to be copied.
  virtual std::shared_ptr<Pinned> pin(const std::byte* data, size_t bytes) = 0;
};

// A wait until what RDMA ports have written is visible to a GPU. Destroy it under the endpoint's lock.
class Flush {
 public:
  virtual ~Flush() = default;
  // Needs the lock. It becomes true as the endpoint is polled, and within a second.
  virtual bool done() const = 0;
};

}  // namespace sennit::net
