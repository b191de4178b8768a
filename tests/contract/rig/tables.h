#pragma once

// The net and CollNet tables of every version, behind the newest version's signatures.

#include <span>
#include <vector>

#include "tests/contract/rig/abi.h"

namespace contract {

// A device's properties. Fields that a version lacks keep these values.
struct Properties {
  std::string name;
  std::string pci_path;
  uint64_t guid = 0;
  int memories = 0;
  int global_registration = 0;
  int force_flush = 0;
  int speed = 0;
  int port = 0;
  float latency = 0;
  int max_comms = 0;
  int max_recvs = 0;
  int device_type = 0;
  int device_version = 0;
  std::vector<int> merged_devices;
  size_t max_p2p_bytes = 0;
  size_t max_coll_bytes = 0;
  int max_multi_request = 0;
  int16_t rail = 0;
  int16_t plane = 0;

  bool operator==(const Properties&) const = default;
};

size_t properties_bytes(int version);
Properties read_properties(int version, const void* raw);

// The slots that net and CollNet have in common.
class DeviceTable : public Table {
 public:
  using Table::Table;

  bool has_contexts() const { return version() >= kFirstNetWithContexts; }
  int devices(int* count) const { return call(2, count); }
  int get_properties(int device, void* raw) const { return call(3, device, raw); }
  int listen(void* context, int device, void* handle, void** listener) const;
  int reg_mr(void* comm, void* data, size_t size, int memory, void** region) const;
  bool has_reg_mr_dma_buf() const { return slot(8) != nullptr; }
  int reg_mr_dma_buf(void* comm, void* data, size_t size, uint64_t offset, int descriptor, void** region) const {
    return call(8, comm, data, size, int{kCudaMemory}, offset, descriptor, region);
  }
  int dereg_mr(void* comm, void* region) const { return call(9, comm, region); }

  // The arguments differ, but a request is tested alike.
  int test(void* request, int* done, int* sizes) const { return call(test_slot(), request, done, sizes); }

 protected:
  ~DeviceTable() = default;
  virtual size_t test_slot() const = 0;
};

class NetTable final : public DeviceTable {
 public:
  NetTable(const Library& library, int version) : DeviceTable(library, "ncclNetPlugin", version) {}

  int init(void** context, uint64_t comm_id, int traffic_class) const;
  int connect(void* context, int device, int traffic_class, void* handle, void** comm, void** device_handle) const;
  int accept(void* listener, void** comm, void** device_handle) const;
  int isend(void* comm, void* data, size_t size, int tag, void* region, void** request) const;
  // Its argument arrays are overwritten and freed on return. Without `profiled`, the profiler's array is null.
  int irecv(void* comm, std::span<const std::span<std::byte>> buffers, std::span<const int> tags, void* region,
            bool profiled, void** request) const;
  int iflush(void* comm, void* data, int size, void* region, void** request) const;
  int close_send(void* comm) const { return call(14, comm); }
  int close_recv(void* comm) const { return call(15, comm); }
  int close_listen(void* listener) const { return call(16, listener); }
  int finalize(void* context) const { return has_contexts() ? call(20, context) : kSuccess; }

 private:
  size_t test_slot() const override { return 13; }
};

// The part of a vector of one block per member that an all-gather or reduce-scatter call covers.
struct Window {
  size_t block_bytes = 0;
  size_t offset = 0;
  size_t bytes = 0;
};

class CollTable final : public DeviceTable {
 public:
  CollTable(const Library& library, int version) : DeviceTable(library, "ncclCollNetPlugin", version) {}

  int init(void** context, uint64_t comm_id) const;
  int connect(void** handles, int size, int rank, void* listener, void** comm) const {
    return call(5, handles, size, rank, listener, comm);
  }
  int reduce_support(Type type, Op op, int* supported) const { return call(6, type, op, supported); }
  int iallreduce(void* comm, void* send, void* receive, size_t count, Type type, Op op, void* send_region,
                 void* receive_region, void** request) const;
  // From v8. `whole` holds the window, and `share` this member's part of it, in the same region by default.
  int iallgather(void* comm, void* share, void* whole, const Window& window, void* region, void** request,
                 void* share_region = nullptr) const;
  int ireducescatter(void* comm, void* whole, void* share, const Window& window, Type type, Op op, void* region,
                     void** request, void* share_region = nullptr) const;
  int iflush(void* comm, void* data, int size, void* region, void** request) const {
    return call(late_slot(13), comm, data, size, region, request);
  }
  int close_coll(void* comm) const { return call(late_slot(15), comm); }
  int close_listen(void* listener) const { return call(late_slot(16), listener); }
  int finalize(void* context) const { return has_contexts() ? call(18, context) : kSuccess; }

 private:
  // v6 and v7 lack the all-gather and reduce-scatter slots.
  size_t late_slot(size_t index) const { return version() < 8 ? index - 2 : index; }
  size_t test_slot() const override { return late_slot(14); }
};

}  // namespace contract
