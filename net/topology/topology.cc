#include "net/topology/topology.h"

#include <sys/stat.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <algorithm>

#include "base/hash.h"
#include "net/topology/cores.h"
#include "net/topology/interfaces.h"
#include "net/topology/locality.h"
#include "net/topology/nics.h"
#include "net/topology/system_files.h"

namespace sennit::net {
namespace {

std::string host_name() {
  utsname names{};
  return uname(&names) == 0 ? names.nodename : "unknown";
}

// Unique within one kernel; 0 where /proc does not say.
uint64_t network_namespace() {
  struct stat status {};
  return stat("/proc/thread-self/ns/net", &status) == 0 ? status.st_ino : 0;
}

}  // namespace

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
  host.nics = rank_nics(select_addresses(list_interface_addresses(), settings), "", Locality::of_this_machine);
  return host;
}

void bind_thread_near(int numa_node) {
  if (numa_node >= 0) Locality::of_this_machine().bind_thread(numa_node);
}

void bind_memory_near(void* address, size_t bytes, int numa_node) {
  if (numa_node >= 0) Locality::of_this_machine().bind_memory(address, bytes, numa_node);
}

std::vector<std::string> active_rdma_devices(const std::string& root) {
  std::string devices = root + "/sys/class/infiniband";
  std::vector<std::string> names = list_folder(devices);
  std::erase_if(names, [&](const std::string& name) {
    std::string ports = text("{}/{}/ports", devices, name);
    return std::ranges::none_of(list_folder(ports), [&](const std::string& port) {
      return read_line(text("{}/{}/state", ports, port)) == "4: ACTIVE";
    });
  });
  return names;
}

}  // namespace sennit::net
