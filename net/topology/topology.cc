#include "net/topology/topology.h"

#include <sys/stat.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <algorithm>
#include <thread>
#include <utility>

#include "base/error.h"
#include "base/hash.h"
#include "base/split.h"
#include "net/topology/cores.h"
#include "net/topology/interfaces.h"
#include "net/topology/locality.h"
#include "net/topology/nics.h"
#include "net/topology/placement.h"
#include "net/topology/rdma_ports.h"
#include "net/topology/system_files.h"

namespace sennit::net {
namespace {

constexpr Duration kLinkWait = std::chrono::seconds(10);
constexpr Duration kLinkPoll = std::chrono::milliseconds(100);

std::string host_name() {
  utsname names{};
  return uname(&names) == 0 ? names.nodename : "unknown";
}

// Unique within one kernel; 0 where /proc does not say.
uint64_t network_namespace() {
  struct stat status {};
  return stat("/proc/thread-self/ns/net", &status) == 0 ? status.st_ino : 0;
}

// The NICs are chosen once, so a link that flaps just now would otherwise be lost to the whole job.
std::vector<InterfaceAddress> addresses_once_a_link_is_up(const Settings& settings) {
  Time give_up = Clock::now() + std::min(kLinkWait, settings.startup_limit());
  for (bool warned = false;; std::this_thread::sleep_for(kLinkPoll)) {
    std::vector<InterfaceAddress> all = list_interface_addresses();
    std::string down = interface_to_wait_for(allowed_addresses(all, settings), "");
    if (down.empty() || Clock::now() >= give_up) return all;
    if (!std::exchange(warned, true)) {
      log(LogLevel::kWarn, "{} is down, so start-up waits a moment; NCCL_SOCKET_IFNAME=^{} skips it", down, down);
    }
  }
}

void add_rdma_ports(Host& host, const Settings& settings) {
  host.why_no_rdma = why_rdma_is_off(settings);
  if (host.why_no_rdma.empty()) host.rdma_ports = find_rdma_ports(settings.rdma, host.why_no_rdma);
  host.own_ports = host.rdma_ports.size();
  if (host.rdma_ports.empty() && settings.transport == TransportChoice::kVerbs) {
    fail(Fault::kInvalidArgument, "SENNIT_TRANSPORT=verbs, but {} has no usable RDMA port: {}", printable(host.name),
         host.why_no_rdma);
  }
}

// hwloc is not loaded for ports that are off the PCI bus.
Machine machine_around(const Host& host) {
  bool located = std::ranges::any_of(host.rdma_ports, [](const RdmaPort& port) { return !port.pci_path.empty(); });
  return located ? Locality::of_this_machine().machine() : Machine{};
}

}  // namespace

int total_mbps(std::span<const Nic> nics) {
  int speed = 0;
  for (const Nic& nic : nics) speed += nic.doubtful ? 0 : nic.speed_mbps;
  return speed;
}

int total_mbps(std::span<const RdmaPort> ports) {
  int speed = 0;
  for (const RdmaPort& port : ports) speed += port.speed_mbps;
  return speed;
}

Host discover_host(const Settings& settings) {
  Host host;
  host.name = host_name();
  std::string boot = read_line("/proc/sys/kernel/random/boot_id");
  host.kernel_id = stable_hash(boot.empty() ? host.name : boot);
  host.machine_id = stable_hash(text("{} {}", host.kernel_id, network_namespace()));
  host.host_id = settings.host_id.empty() ? host.machine_id : stable_hash(settings.host_id);
  int mask = cores_in_mask();
  host.cores = std::min(mask, cores_in_quota("").value_or(mask));
  host.kernel_cores = std::max(mask, static_cast<int>(sysconf(_SC_NPROCESSORS_ONLN)));
  std::vector<InterfaceAddress> addresses = select_addresses(addresses_once_a_link_is_up(settings), settings);
  host.nics = rank_nics(addresses, "", Locality::of_this_machine);
  add_rdma_ports(host, settings);
  return host;
}

std::string why_rdma_is_off(const Settings& settings) {
  if (settings.transport == TransportChoice::kTcp) return "SENNIT_TRANSPORT is tcp";
  if (settings.transport == TransportChoice::kShm) return "SENNIT_TRANSPORT is shm";
  return settings.rdma.disabled ? kRdmaIsDisabled : "";
}

void take_ports_of_rank(Host& host, int rank, int ranks) {
  if (host.rdma_ports.size() < 2 || rank < 0 || rank >= ranks) return;
  Machine machine = machine_around(host);
  std::vector<Seat> seats = seat_ranks(machine, ranks, environment("CUDA_VISIBLE_DEVICES"));
  apply_share(host, place_ranks(machine, host.rdma_ports, seats)[rank]);
  std::string own;
  for (const RdmaPort& port : std::span(host.rdma_ports).first(host.own_ports)) {
    append_listed(own, text("{} ({})", port.name(), name_of(seats[rank].distance_to(machine.locate(port)))));
  }
  log(LogLevel::kInfo, "local rank {} of {} takes the RDMA ports {}", rank, ranks, own);
}

void take_share_of_ports(Host& host, int index, int count) {
  if (host.rdma_ports.size() < 2 || index < 0 || index >= count) return;
  apply_share(host, even_share(machine_around(host), host.rdma_ports, index, count));
}

void bind_thread_near(int numa_node) {
  if (numa_node >= 0) Locality::of_this_machine().bind_thread(numa_node);
}

void bind_memory_near(void* address, size_t bytes, int numa_node) {
  if (numa_node >= 0) Locality::of_this_machine().bind_memory(address, bytes, numa_node);
}

}  // namespace sennit::net
