// What each launcher's variables say about a rank's place. docs/network.md has the table.
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <climits>

#include "base/hash.h"
#include "base/split.h"
#include "net/bootstrap/place.h"
#include "net/bootstrap/protocol.h"
#include "net/bootstrap/rendezvous.h"

namespace sennit::net {
namespace {

using bootstrap::Place;
using Hosts = std::vector<std::string>;

constexpr const char* kThisHost = "127.0.0.1";

// Derived ports lie below those of PyTorch (29400, 29500), of Kubernetes (from 30000) and of outgoing connections.
constexpr int kFirstDerivedPort = 20000;
constexpr int kDerivedPorts = 9000;
constexpr int kDerivedChoices = 4;
// Within SENNIT_PORT_RANGE there must be more choices, since the ranks' own listeners take some.
constexpr int kChoicesInRange = 16;

// An empty variable counts as unset.
class Variables {
 public:
  explicit Variables(const std::function<const char*(const char*)>& lookup) : lookup_(lookup) {}

  std::string operator[](const char* name) const {
    const char* value = lookup_(name);
    return value != nullptr ? value : "";
  }

  bool has(const char* name) const { return !(*this)[name].empty(); }

  int number(const char* name, int least, int most) const {
    std::optional<int64_t> value = parse_integer((*this)[name]);
    if (!value || *value < least || *value > most) {
      fail(Fault::kInvalidArgument, "{}='{}' is not valid; use a whole number from {} to {}", name,
           printable((*this)[name]), least, most);
    }
    return static_cast<int>(*value);
  }

 private:
  const std::function<const char*(const char*)>& lookup_;
};

bool under_torchrun(const Variables& variables) {
  return variables.has("TORCHELASTIC_RUN_ID") || variables["TORCHELASTIC_USE_AGENT_STORE"] == "True";
}

// The restart count is left out: each node's agent keeps its own, and they can differ.
std::string torchrun_job(const Variables& variables) {
  return under_torchrun(variables) ? text("torchrun {} {}", variables["TORCHELASTIC_RUN_ID"], variables["MASTER_PORT"])
                                   : "";
}

std::string open_mpi_job(const Variables& variables) {
  return text("mpirun {} {}", variables["PMIX_NAMESPACE"], variables["OMPI_MCA_orte_precondition_transports"]);
}

std::string slurm_job(const Variables& variables) {
  return text("srun {}.{}", variables["SLURM_JOB_ID"], variables["SLURM_STEP_ID"]);
}

// Hydra names no job, but within a host one proxy process holds the other end of every rank's PMI_FD.
std::string pmi_job(const Variables& variables) {
  ucred proxy{};
  socklen_t length = sizeof proxy;
  if (variables["MPI_LOCALNRANKS"] == variables["PMI_SIZE"] && variables.has("PMI_FD")) {
    getsockopt(variables.number("PMI_FD", 0, INT_MAX), SOL_SOCKET, SO_PEERCRED, &proxy, &length);
  }
  return text("pmi {} {} {}", variables["PMI_JOBID"], proxy.pid, slurm_job(variables));
}

Hosts no_hosts(const Variables& /*variables*/, int /*rank*/) { return {}; }

// From "JOB;tcp://A,B:PORT;tcp6://[C],[D]:PORT".
Hosts hosts_in_uri(const std::string& uri) {
  Hosts hosts;
  for (const std::string& part : split(uri, ";")) {
    size_t start = part.find("://");
    if (start == std::string::npos) continue;
    start += 3;
    for (const std::string& host : split(part.substr(start, part.rfind(':') - start), ",[]")) {
      if (!host.starts_with("127.") && host != "::1") hosts.push_back(host);
    }
  }
  return hosts;
}

// Open MPI names only the host of mpirun, which serves if rank 0 runs there. Rank 0 alone can tell.
Hosts open_mpi_hosts(const Variables& variables, int rank) {
  if (std::string uri = variables["OMPI_MCA_orte_hnp_uri"]; !uri.empty()) {
    return rank == 0 && variables["OMPI_MCA_orte_local_daemon_uri"] != uri ? Hosts{} : hosts_in_uri(uri);
  }
  // From version 5 on, the name space is "prterun-HOST-PID@JOB".
  constexpr std::string_view kPrefix = "prterun-";
  std::string space = variables["PMIX_NAMESPACE"];
  if (!space.starts_with(kPrefix) || space.rfind('-') <= kPrefix.size()) return {};
  std::string host = space.substr(kPrefix.size(), space.rfind('-') - kPrefix.size());
  auto first_label = [](const std::string& name) { return name.substr(0, name.find('.')); };
  return rank == 0 && first_label(variables["PMIX_HOSTNAME"]) != first_label(host) ? Hosts{} : Hosts{host};
}

// The first host of a list such as "rack[2-3]-node[07-09,12],login".
Hosts slurm_hosts(const Variables& variables, int /*rank*/) {
  if (variables["SLURM_STEP_NUM_NODES"] == "1") return {kThisHost};
  std::string list = variables["SLURM_STEP_NODELIST"];
  if (list.empty()) return {};
  std::string host;
  for (size_t at = 0; at < list.size() && list[at] != ','; ++at) {
    if (list[at] != '[') {
      host += list[at];
      continue;
    }
    size_t digits = list.find_first_not_of("0123456789", at + 1) - (at + 1);
    size_t close = list.find(']', at);
    if (close == std::string::npos || digits == 0) {
      fail(Fault::kInvalidArgument, "SLURM_STEP_NODELIST='{}' is not a list of hosts; set SENNIT_RENDEZVOUS",
           printable(list));
    }
    host += list.substr(at + 1, digits);
    at = close;
  }
  return {host};
}

struct Launcher {
  const char* rank;
  const char* size;
  const char* local_rank;
  const char* local_size;
  std::string (*job)(const Variables& variables);
  Hosts (*hosts)(const Variables& variables, int rank);  // of rank 0; empty if unknown
};

// Innermost first: torchrun and mpirun are often started by srun, whose variables they pass on.
constexpr std::array kLaunchers = {
    Launcher{"RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE", torchrun_job, no_hosts},
    Launcher{"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_SIZE",
             open_mpi_job, open_mpi_hosts},
    Launcher{"PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS", pmi_job, slurm_hosts},
    Launcher{"SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID", "SLURM_STEP_TASKS_PER_NODE", slurm_job,
             slurm_hosts},
};
constexpr const Launcher& kSlurm = kLaunchers.back();

const Launcher* find_launcher(const Variables& variables) {
  for (const Launcher& launcher : kLaunchers) {
    if (variables.has(launcher.rank) && variables.has(launcher.size)) return &launcher;
    // A batch script has SLURM_PROCID outside any step.
    if (variables.has(launcher.rank) && &launcher != &kSlurm) {
      fail(Fault::kInvalidArgument, "{} is set, so {} must be set too", launcher.rank, launcher.size);
    }
  }
  for (const Launcher& launcher : kLaunchers) {
    if (variables.has(launcher.size) && variables[launcher.size] != "1") {
      fail(Fault::kInvalidArgument, "{} is set, so {} must be set too", launcher.size, launcher.rank);
    }
  }
  return nullptr;
}

Hosts choose_hosts(const Variables& variables, const Launcher& launcher, const Launch& launch) {
  bool one_host = variables[launcher.local_size] == variables[launcher.size];
  // torchrun's own default for MASTER_ADDR is a host name, which need not resolve.
  if (one_host && under_torchrun(variables)) return {kThisHost};
  if (variables.has("MASTER_ADDR")) {
    std::string host = variables["MASTER_ADDR"];
    bool bracketed = host.starts_with('[') && host.ends_with(']');
    host = bracketed ? host.substr(1, host.size() - 2) : host;
    bool has_port = std::ranges::count(host, ':') == 1;
    if (has_port || host.find_first_of("[]/, \t\n") != std::string::npos) {
      fail(Fault::kInvalidArgument, "MASTER_ADDR='{}' is not valid; use a host name or an address, with no port",
           printable(variables["MASTER_ADDR"]));
    }
    return {host};
  }
  Hosts hosts = one_host ? Hosts{kThisHost} : launcher.hosts(variables, launch.rank);
  if (hosts.empty()) {
    fail(Fault::kInvalidArgument,
         "{}={}, but nothing says where rank 0 runs; set MASTER_ADDR and MASTER_PORT, or SENNIT_RENDEZVOUS=HOST:PORT",
         launcher.size, launch.size);
  }
  return hosts;
}

std::vector<int> choose_ports(const Variables& variables, const Launch& launch, const PortRange& range) {
  // Under torchrun MASTER_PORT is PyTorch's: its agent's store listens there, or else rank 0's will.
  if (variables.has("MASTER_PORT") && !under_torchrun(variables)) return {variables.number("MASTER_PORT", 1, 65535)};
  if (launch.job.empty()) {
    fail(Fault::kInvalidArgument, "RANK is set, so MASTER_PORT or SENNIT_RENDEZVOUS=HOST:PORT must be set too");
  }
  bool ranged = range.first != 0;
  int first = ranged ? range.first : kFirstDerivedPort;
  int count = ranged ? range.last - range.first + 1 : kDerivedPorts;
  uint64_t start = stable_hash(launch.job) % count;
  std::vector<int> ports(std::min(count, ranged ? kChoicesInRange : kDerivedChoices));
  for (size_t choice = 0; choice < ports.size(); ++choice) {
    ports[choice] = first + static_cast<int>((start + choice) % count);
  }
  // The ranks' own listeners fill the range from its start.
  if (ranged && std::ranges::count(ports, range.last) == 0) ports.back() = range.last;
  return ports;
}

// This node's entry in a list such as "4(x2),3", which says that two nodes have four tasks and a third has three.
std::optional<int64_t> slurm_local_size(const Variables& variables) {
  int64_t node = parse_integer(variables["SLURM_NODEID"]).value_or(0);
  for (const std::string& entry : split(variables[kSlurm.local_size], ",")) {
    std::vector<std::string> numbers = split(entry, "(x)");
    std::optional<int64_t> nodes = numbers.size() == 2 ? parse_integer(numbers[1]) : 1;
    if (numbers.empty() || !nodes || *nodes < 1) break;
    if (node < *nodes) return parse_integer(numbers[0]);
    node -= *nodes;
  }
  return std::nullopt;
}

}  // namespace

LocalPlace local_place(const std::function<const char*(const char*)>& lookup) {
  Variables variables(lookup);
  const char* job_rank = nullptr;  // the variable of the innermost launcher
  for (const Launcher& launcher : kLaunchers) {
    if (job_rank == nullptr && variables.has(launcher.rank)) job_rank = launcher.rank;
    // An outer launcher may answer for an inner one that says too little, if both count the same processes.
    if (job_rank != nullptr && variables[launcher.rank] != variables[job_rank]) continue;
    std::optional<int64_t> rank = parse_integer(variables[launcher.local_rank]);
    std::optional<int64_t> size =
        &launcher == &kSlurm ? slurm_local_size(variables) : parse_integer(variables[launcher.local_size]);
    if (rank && size && *rank >= 0 && *rank < *size && *size <= kMostLocalRanks) {
      return {static_cast<int>(*rank), static_cast<int>(*size)};
    }
  }
  return {};
}

Launch launch_from_environment(const Settings& settings, const std::function<const char*(const char*)>& lookup) {
  Variables variables(lookup);
  const Launcher* launcher = find_launcher(variables);
  Launch launch;
  if (launcher == nullptr) return launch;
  launch.size = variables.number(launcher->size, 1, bootstrap::kMostRanks);
  launch.rank = variables.number(launcher->rank, 0, launch.size - 1);
  // srun's PMI has no local rank of its own.
  const char* local_rank = launcher->local_rank;
  if (!variables.has(local_rank) && variables[kSlurm.rank] == variables[launcher->rank]) local_rank = kSlurm.local_rank;
  if (variables.has(local_rank)) launch.local_rank = variables.number(local_rank, 0, bootstrap::kMostRanks - 1);
  launch.job = launcher->job(variables);
  if (launch.size == 1) return launch;
  if (!settings.rendezvous.empty()) {
    launch.rendezvous = Place::parse(settings.rendezvous, "SENNIT_RENDEZVOUS").to_string();
    return launch;
  }
  Hosts hosts = choose_hosts(variables, *launcher, launch);
  for (int port : choose_ports(variables, launch, settings.ports)) {
    for (const std::string& host : hosts) {
      launch.alternatives.push_back(Place{host, static_cast<uint16_t>(port)}.to_string());
    }
  }
  launch.rendezvous = launch.alternatives.front();
  launch.alternatives.erase(launch.alternatives.begin());
  return launch;
}

}  // namespace sennit::net
