#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "kernels/types.h"
#include "perf/via/via.h"
#include "plugin/abi/common.h"

// A plugin's tables as NCCL sees them, whatever their version. A call that fails throws, with the plugin's warning.
namespace sennit::perf {

using Handle = std::array<std::byte, abi::kHandleBytes>;

// What the net and CollNet tables share. One object stands for one communicator rank.
class Table {
 public:
  Table() = default;
  Table(const Table&) = delete;
  Table& operator=(const Table&) = delete;
  virtual ~Table() = default;

  // As in "net 'sennit' v12".
  virtual std::string title() const = 0;
  virtual std::string name() const = 0;
  virtual std::vector<Device> devices() = 0;

  virtual void* listen(int device, Handle& handle) = 0;
  virtual void close_listen(void* listener) = 0;
  virtual void* register_memory(void* comm, void* data, size_t bytes) = 0;
  virtual void deregister_memory(void* comm, void* memory) noexcept = 0;

  // Whether the request has ended. If so, `bytes` is what it moved.
  virtual bool test(void* request, int& bytes) = 0;
};

// A null comm or request means "call again".
class Net : public Table {
 public:
  virtual void* connect(int device, Handle& handle) = 0;
  virtual void* accept(void* listener) = 0;
  virtual void* send(void* comm, void* data, size_t bytes, int tag, void* memory) = 0;
  virtual void* receive(void* comm, void* data, size_t bytes, int tag, void* memory) = 0;
  virtual void close_send(void* comm) noexcept = 0;
  virtual void close_receive(void* comm) noexcept = 0;
};

// A null request means "call again".
class CollNet : public Table {
 public:
  // One call's buffers and its place in the collective.
  struct Window {
    void* send;
    void* receive;
    void* send_memory;
    void* receive_memory;
    uint64_t bytes_per_rank;
    uint64_t offset;
    uint64_t bytes;
  };

  virtual void* connect(std::span<Handle> handles, int rank, void* listener) = 0;
  virtual void close(void* comm) noexcept = 0;

  virtual bool offers(Collective collective) const = 0;
  virtual bool reduces(DataType type, ReduceOp op) = 0;
  virtual void* start(void* comm, Collective collective, const Window& window, DataType type, ReduceOp op) = 0;
};

// An opened library, which stays loaded. Each table is the newest version that it exports.
class PluginLibrary {
 public:
  // Follows NCCL's rules for NCCL_NET_PLUGIN and NCCL_NET. Unset, it is the sennit that this program runs with.
  PluginLibrary();

  const std::string& path() const { return path_; }

  // `communicator` is equal on all ranks.
  std::unique_ptr<Net> open_net(uint64_t communicator);
  std::unique_ptr<CollNet> open_collnet(uint64_t communicator);

 private:
  std::string try_open(const std::string& name);

  void* library_ = nullptr;
  std::string path_;
  int nets_ = 0;
  int collnets_ = 0;
};

}  // namespace sennit::perf
