#pragma once

#include <infiniband/verbs.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

// A libibverbs whose reliable queue pairs talk within one process, and which refuses what hardware refuses. Link it, or
// put its folder on LD_LIBRARY_PATH. Any thread may call anything. Ports are named as in "fake0:1".
//
// It starts with roce_devices(2), or with what FAKE_VERBS names: roce, one-port, infiniband, down, none, or free (one
// port, and Options::moves_payloads off).
#pragma GCC visibility push(default)
namespace fake_verbs {

struct Gid {
  std::string address;  // IPv4 or IPv6; empty for a hole in the table
  ibv_gid_type type = IBV_GID_TYPE_ROCE_V2;
  uint32_t interface = 0;
};

// On InfiniBand, bytes 6 and 7 of a GID name its subnet, and bytes 4 and 5 are the LID by which other subnets reach it.
struct Port {
  bool infiniband = false;
  bool active = true;
  bool needs_global_header = false;
  uint16_t lid = 0;
  std::vector<Gid> gids;
  std::vector<uint16_t> partitions = {0xffff};
  ibv_mtu mtu = IBV_MTU_4096;
  uint8_t width = 2;   // as in ibv_port_attr: four lanes
  uint8_t speed = 32;  // of 25 Gbit/s
};

struct Device {
  std::string name;
  std::vector<Port> ports;
  std::string sysfs_path{};  // if not under /sys/class/infiniband
  uint32_t most_inline = 256;
  bool takes_peer_memory = true;
  bool takes_dma_buffers = true;
};

// fake0, fake1 and so on, with a port each. As on a real card, GID 3 is RoCE v2 over IPv4: 192.0.2.1, 192.0.2.2, ...
std::vector<Device> roce_devices(int count);
// The same on InfiniBand, with LIDs from 1.
std::vector<Device> infiniband_devices(int count);

struct Options {
  // If false, plain RDMA writes are checked but not copied, and memory is registered without being touched.
  bool moves_payloads = true;
  // Writes to GPU memory stay invisible until the port that took them has served an RDMA read of GPU memory.
  bool gpu_needs_flush = false;
  // As on Soft-RoCE with packets on a dead link, destroying a queue pair that has sent waits while this is set.
  bool destroying_waits = false;
  size_t locked_memory_limit = SIZE_MAX;
};

// Replaces the devices, and forgets all counts, cuts and injected failures. No device may be open.
void reset(const std::vector<Device>& devices = roce_devices(2), const Options& options = {});
void set_options(const Options& options);

// Hears of calls that a correct program never makes. Without a handler they abort the process.
void on_misuse(std::function<void(const std::string&)> handler);

// --- Faults. A request that cannot get through is retried as its queue pair's attributes say, and then fails.

enum class Event { kRaised, kNone };
// Without an event the port also goes on saying that it is active, as when the fault lies beyond the first switch.
void take_down(const std::string& port, Event event = Event::kRaised);
void bring_up(const std::string& port, Event event = Event::kRaised);
void change_port(const std::string& port, const std::function<void(Port&)>& change);
void raise_event(const std::string& port, ibv_event_type type);

// One direction. Writes the other way still land, but are not acknowledged.
void set_reach(const std::string& from, const std::string& to, bool reaches);

// Keeps requests in flight, from one port or from all. Those whose queue pair is stopped meanwhile are already on the
// wire: they still land on release, unless the receiver has shut them out.
void hold(const std::string& from = "");
void release();
// Lets this many held requests of each queue pair through.
void let_through(int requests);

// After `skip` more calls, the next `times` fail with that errno. `call` is as in verbs.h, without "ibv_".
void fail_call(const std::string& call, int error, int skip = 0, int times = 1);

enum class Side { kSend, kReceive };
// After `skip` more requests, one completes with this status, and its queue pair stops.
void fail_completion(Side side, ibv_wc_status status, int skip = 0);
// How many of the failures above are still to come.
int failures_pending();

// Says that other pages are, or are about to be, at these addresses. Hardware would go on using the old ones, so any
// further use of a registration that exists now is misuse.
void pages_replaced(const void* address, size_t bytes);

// --- What happened since the reset.

struct Traffic {
  uint64_t requests = 0;
  uint64_t bytes = 0;
};

struct Counts {
  uint64_t posts = 0;  // calls of post_send
  uint64_t requests = 0;
  uint64_t signalled = 0;
  uint64_t inlined = 0;
  Traffic writes;
  Traffic writes_with_immediate;
  Traffic reads;
  uint64_t receiver_not_ready = 0;
  uint64_t failed = 0;  // completions with an error other than a flush
  uint64_t polls = 0;
  uint64_t armings = 0;
  uint64_t completion_events = 0;  // that were read
  uint64_t registrations = 0;
};
Counts counts();
// Of any function that fail_call knows, other than those that post, poll and arm.
uint64_t calls(const std::string& call);
// The bytes that left that port and landed.
uint64_t bytes_from(const std::string& port);
// Requests that are posted and have not completed.
size_t in_flight();

struct QueuePairView {
  std::string port;
  std::string peer_port;  // empty if its address leads nowhere
  bool self_connected = false;
  bool alive = true;
  ibv_qp_attr attributes{};  // all that it was given, with its state and capacities
  uint64_t requests = 0;
};
// Oldest first, with those that were destroyed.
std::vector<QueuePairView> queue_pairs();

struct RegionView {
  std::string device;
  uint64_t address = 0;
  size_t bytes = 0;
  unsigned access = 0;
  bool on_gpu = false;
  bool dma_buffer = false;
};
// Those that are alive.
std::vector<RegionView> regions();
size_t locked_bytes();

// The objects that are alive, as in "1 context, 2 queue pair"; empty if there are none.
std::string leaks();

// Memory that faults when the CPU touches it. Register it by its address, or by its descriptor as a dma-buf. The
// device memory of tests/fake_cuda is taken in both ways too.
class GpuMemory {
 public:
  explicit GpuMemory(size_t bytes);
  ~GpuMemory();
  GpuMemory(const GpuMemory&) = delete;
  GpuMemory& operator=(const GpuMemory&) = delete;

  std::byte* data() const;
  size_t size() const;
  int descriptor() const;
  void fill(size_t offset, std::span<const std::byte> bytes);
  std::vector<std::byte> read(size_t offset, size_t bytes) const;

  struct Pages;

 private:
  std::shared_ptr<Pages> pages_;
};

}  // namespace fake_verbs
#pragma GCC visibility pop
