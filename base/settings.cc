#include "base/settings.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <cctype>
#include <charconv>
#include <cstdlib>
#include <initializer_list>

#include "base/error.h"
#include "base/hash.h"
#include "base/misspellings.h"
#include "base/rdma_settings.h"
#include "base/sharing_settings.h"

namespace sennit {
namespace {

constexpr std::array<std::string_view, 7> kAlgorithmNames = {"auto", "one-shot",  "direct", "radix",
                                                             "ring", "two-level", "servers"};

bool same_word(std::string_view left, std::string_view right) {
  return std::ranges::equal(left, right,
                            [](unsigned char a, unsigned char b) { return std::tolower(a) == std::tolower(b); });
}

// Sets `into` to the position of `value` among `names`.
template <class Enum, class Names = std::initializer_list<std::string_view>>
bool parse_choice(std::string_view value, const Names& names, Enum& into) {
  auto found = std::ranges::find_if(names, [&](std::string_view name) { return same_word(name, value); });
  if (found == names.end()) return false;
  into = static_cast<Enum>(found - names.begin());
  return true;
}

template <class Integer>
bool parse_within(std::string_view value, int64_t least, int64_t most, Integer& into) {
  std::optional<int64_t> number = parse_integer(value);
  if (!number || *number < least || *number > most) return false;
  into = static_cast<Integer>(*number);
  return true;
}

bool parse_flag(std::string_view value, bool& into) {
  int position = 0;
  if (!parse_choice(value, {"0", "1", "off", "on", "false", "true", "no", "yes"}, position)) return false;
  into = position % 2 == 1;
  return true;
}

bool parse_real(std::string_view value, double least, double most, double& into) {
  double number = 0;
  const char* end = value.data() + value.size();
  auto [stop, error] = std::from_chars(value.data(), end, number);
  if (error != std::errc() || stop != end || !(number >= least && number <= most)) return false;
  into = number;
  return true;
}

bool parse_timeout(std::string_view value, Settings& into) {
  double seconds = 0;
  if (!parse_real(value, 0.1, 1e9, seconds)) return false;
  into.timeout = from_seconds(seconds);
  return true;
}

bool parse_ports(std::string_view value, Settings& into) {
  size_t dash = value.find('-');
  std::string_view last = dash == std::string_view::npos ? value : value.substr(dash + 1);
  return parse_within(value.substr(0, dash), 1, 65535, into.ports.first) &&
         parse_within(last, into.ports.first, 65535, into.ports.last);
}

bool parse_algorithm(std::string_view value, Settings& into) {
  size_t colon = value.find(':');
  if (!parse_choice(value.substr(0, colon), kAlgorithmNames, into.algorithm)) return false;
  if (colon == std::string_view::npos) return true;
  return into.algorithm == AlgorithmChoice::kRadix && parse_within(value.substr(colon + 1), 2, 1024, into.radix);
}

bool parse_block_size(std::string_view value, Settings& into) {
  into.block_size = parse_size(value).value_or(0);
  return into.block_size >= 64 && into.block_size <= (uint64_t{16} << 20);
}

bool parse_servers(std::string_view value, Settings& into) {
  std::optional<std::vector<HostPort>> servers = parse_server_list(value);
  if (servers) into.servers = *servers;
  return servers.has_value();
}

template <std::string Settings::*kField>
bool parse_text(std::string_view value, Settings& into) {
  into.*kField = value;
  return true;
}

bool parse_arbiter(std::string_view value, SharingSettings& into) { return parse_flag(value, into.arbiter); }

// Ranks may start in different folders.
bool parse_directory(std::string_view value, SharingSettings& into) {
  if (value.starts_with('/')) into.directory = value;
  return value.starts_with('/');
}

bool parse_job(std::string_view value, SharingSettings& into) {
  into.job = value;
  return true;
}

bool parse_weight(std::string_view value, SharingSettings& into) { return parse_real(value, 1e-3, 1e3, into.weight); }

bool parse_steps(std::string_view value, SharingSettings& into) {
  return parse_within(value, 1, 1'000'000'000'000, into.steps);
}

// The row of a setting that parse_sharing_settings reads.
template <bool (*kParse)(std::string_view, SharingSettings&)>
bool check(std::string_view value, Settings& /*into*/) {
  SharingSettings unused;
  return kParse(value, unused);
}

constexpr std::array kRows = {
    SettingRow{"SENNIT_TRANSPORT", "auto, tcp, shm or verbs", "auto",
               "auto uses shared memory within a host, and between hosts verbs where both have it, else TCP. shm and "
               "verbs make a peer that cannot be reached that way an error.",
               [](std::string_view v, Settings& s) {
                 return parse_choice(v, {"auto", "tcp", "shm", "verbs"}, s.transport);
               }},
    SettingRow{"SENNIT_TIMEOUT", "seconds, from 0.1", "unset",
               "Limits start-up, a peer's silence and the wait for a living but late peer. Unset, these limits are "
               "600 s, 60 s and none.",
               parse_timeout},
    SettingRow{"SENNIT_PORT_RANGE", "FIRST-LAST or one port, from 1 to 65535", "any free port",
               "The TCP ports to listen on. Each rank needs one for NCCL (with RDMA, for each device and traffic "
               "class) and one for the C API or the PyTorch backend, "
               "and rank 0 another under torchrun, mpirun or srun.",
               parse_ports},
    SettingRow{"SENNIT_LOG", "off, warn, info or debug", "warn",
               "What goes to standard error. NCCL's log gets warnings and info lines too; warnings that NCCL_DEBUG "
               "shows are not repeated.",
               [](std::string_view v, Settings& s) { return parse_choice(v, kLogNames, s.log_level); }},
    SettingRow{"SENNIT_DETERMINISTIC", "0 or 1", "0",
               "1 makes sennit add in rank order at every size and on every topology; what NCCL reduces itself keeps "
               "NCCL's order. Must be equal on all ranks.",
               [](std::string_view v, Settings& s) { return parse_flag(v, s.deterministic); }},
    SettingRow{"SENNIT_WIRE", "exact or bf16", "exact",
               "bf16 sends float32 sums of 1 MiB or more as bfloat16, which halves their bytes and rounds their "
               "results. Must be equal on all ranks.",
               [](std::string_view v, Settings& s) { return parse_choice(v, kWireNames, s.wire); }},
    SettingRow{"SENNIT_ALGORITHM", "auto, one-shot, direct, radix, radix:K, ring, two-level or servers", "auto",
               "For diagnosis: overrides the cost model for the collectives that have this algorithm. Must be equal on "
               "all ranks.",
               parse_algorithm},
    SettingRow{"SENNIT_BLOCK_SIZE", "a size from 64 to 16M", "chosen per call",
               "For diagnosis: the most bytes in one message of a collective, rounded down to whole elements. Must be "
               "equal on all "
               "ranks.",
               parse_block_size},
    SettingRow{"SENNIT_TCP_STREAMS", "1 to 16", "by the NIC's speed", "TCP streams per peer and NIC.",
               [](std::string_view v, Settings& s) { return parse_within(v, 1, 16, s.tcp_streams); }},
    SettingRow{"SENNIT_THREADS", "1 to 64", "by the NICs' speed and the free cores",
               "The most threads that move a rank's TCP streams at once.",
               [](std::string_view v, Settings& s) { return parse_within(v, 1, 64, s.threads); }},
    SettingRow{"SENNIT_NCCL_DEVICES", "1 to 8", "1",
               "How many devices NCCL is shown, unless GPUDirect makes each RDMA port one. They divide the NICs' "
               "speed, and each can give one more GPU a CollNet "
               "head. Must be equal on all ranks.",
               [](std::string_view v, Settings& s) { return parse_within(v, 1, 8, s.nccl_devices); }},
    SettingRow{"SENNIT_COLLNET", "auto, on or off", "auto",
               "Whether NCCL is offered sennit's CollNet. If that reduces on the CPU, auto leaves it out where it "
               "would cost GPUDirect; on keeps it and gives up GPUDirect. Must be equal on all hosts.",
               [](std::string_view v, Settings& s) {
                 return parse_choice(v, {"auto", "on", "off"}, s.collnet);
               }},
    SettingRow{"SENNIT_COLLNET_REDUCE", "cpu or gpu", "cpu",
               "Where CollNet reduces. gpu makes it take GPU buffers where the host has GPUDirect, and launch kernels "
               "beside NCCL's own. Must be equal on all hosts.",
               [](std::string_view v, Settings& s) {
                 return parse_choice(v, {"cpu", "gpu"}, s.collnet_reduce);
               }},
    SettingRow{"SENNIT_GPU_BLOCKS", "1 to 65535", "16",
               "The most thread blocks in one launch of sennit's CUDA kernels. Few leave the multiprocessors to "
               "training.",
               [](std::string_view v, Settings& s) { return parse_within(v, 1, 65535, s.gpu_blocks); }},
    SettingRow{"SENNIT_GPU_WAIT", "host or stream", "host",
               "How a CUDA stream waits for an operation. host blocks the calling thread. stream holds the stream "
               "and returns at once, which CUDA warns can deadlock.",
               [](std::string_view v, Settings& s) {
                 return parse_choice(v, {"host", "stream"}, s.gpu_wait);
               }},
    SettingRow{"SENNIT_RENDEZVOUS", "HOST:PORT", "from the launcher",
               "Where rank 0 waits for the others. NCCL jobs do not use it.", parse_text<&Settings::rendezvous>},
    // The rendezvous reads this one itself, so that no copy of Settings holds it.
    SettingRow{"SENNIT_RENDEZVOUS_SECRET", "16 characters or more", "unset",
               "A random text, new for each job and equal on its ranks. They prove to each other that they have it "
               "before the rendezvous tells or believes anything. NCCL jobs and the PyTorch backend do not use it.",
               [](std::string_view v, Settings&) { return v.size() >= 16; }},
    SettingRow{"SENNIT_SERVERS", "up to 256 of HOST, HOST:PORT or [IPV6]:PORT, with commas", "unset",
               "The hosts that run sennit serve, at port 29600 unless another is given. They add up large "
               "all-reduces, which saves the workers' bytes. Must be equal on all ranks.",
               parse_servers},
    // As with the rendezvous's secret.
    SettingRow{"SENNIT_TOKEN", "any text", "unset",
               "A long random text that sennit serve and its jobs share. They prove to each other that they have it. "
               "Without it, a server takes only its own user's jobs on its own host.",
               [](std::string_view, Settings&) { return true; }},
    SettingRow{"SENNIT_ARBITER", "on or off", "on",
               "Whether the job takes turns on the network with the other jobs of its hosts.", check<parse_arbiter>},
    SettingRow{"SENNIT_ARBITER_DIR", "an absolute path", "unset",
               "A local directory through which the jobs of different users or containers find each other. Whoever "
               "may enter it takes part.",
               check<parse_directory>},
    SettingRow{"SENNIT_JOB", "any text", "from the launcher or sennit run",
               "The job's name. Processes that have one name are never rivals.", check<parse_job>},
    SettingRow{"SENNIT_JOB_WEIGHT", "0.001 to 1000", "1",
               "A job of twice the weight stands like one that has half as much left to send. Give all ranks the "
               "same.",
               check<parse_weight>},
    SettingRow{"SENNIT_JOB_STEPS", "1 to 1000000000000", "unknown",
               "The steps that the job has left when it starts. Jobs that will end sooner go first. Give all ranks "
               "the same.",
               check<parse_steps>},
    SettingRow{"SENNIT_SERVE_GLOO", "0 or 1", "1",
               "Under sennit run, whether sennit's backend serves PyTorch's requests for gloo.",
               [](std::string_view v, Settings& s) { return parse_flag(v, s.serve_gloo); }},
    SettingRow{"SENNIT_OVERLAP", "off, cpu or on", "cpu",
               "Under sennit run, which DistributedDataParallel models get the overlap layer: none, those on the CPU, "
               "or those on a GPU too. Must be equal on all ranks.",
               [](std::string_view v, Settings& s) { return parse_choice(v, kOverlapNames, s.overlap); }},
    SettingRow{"SENNIT_PLAN", "auto, whole, split, equal or unequal", "auto",
               "The kind of plan that the overlap layer follows. auto takes the one with the shortest predicted step. "
               "Rank 0's counts.",
               [](std::string_view v, Settings& s) { return parse_choice(v, kPlanNames, s.plan); }},
    SettingRow{"SENNIT_VERIFY", "0 to 1000000000", "0",
               "How many training steps the overlap layer checks against plain DistributedDataParallel. Must be equal "
               "on all ranks.",
               [](std::string_view v, Settings& s) { return parse_within(v, 0, 1'000'000'000, s.verify_steps); }},
    SettingRow{"SENNIT_TRACE", "a file name", "no trace",
               "Where the overlap layer and NCCL's profiler write a timeline that Perfetto opens. The ranks of a host "
               "share the file.",
               parse_text<&Settings::trace>},
    SettingRow{"NCCL_SOCKET_IFNAME", "name prefixes, with commas; a leading ^ excludes, = matches whole names",
               "every usable interface", "The interfaces to use, as in NCCL.", parse_text<&Settings::socket_ifname>},
    SettingRow{"NCCL_SOCKET_FAMILY", "AF_INET or AF_INET6", "both", "The IP version to use, as in NCCL.",
               [](std::string_view v, Settings& s) {
                 return parse_choice(v, {"AF_UNSPEC", "AF_INET", "AF_INET6"}, s.socket_family);
               }},
    SettingRow{"NCCL_HOSTID", "any text", "the kernel and network namespace",
               "Ranks with different values count as different hosts, as in NCCL.", parse_text<&Settings::host_id>},
};

std::string_view trimmed(std::string_view value) {
  constexpr std::string_view kBlanks = " \t\r\n";
  value.remove_prefix(std::min(value.find_first_not_of(kBlanks), value.size()));
  return value.substr(0, value.find_last_not_of(kBlanks) + 1);
}

// Each group reads the settings anew, and should not repeat what the last one said.
void log_new_remarks(const Settings& settings) {
  static std::atomic<uint64_t> last{0};
  std::string all;
  for (const Settings::Remark& remark : settings.remarks) all += remark.line;
  if (last.exchange(stable_hash(all)) == stable_hash(all)) return;
  for (const Settings::Remark& remark : settings.remarks) log(remark.level, "{}", remark.line);
}

}  // namespace

std::span<const SettingRow> setting_rows() {
  static const auto* const kAll = [] {
    auto* rows = new std::vector<SettingRow>(kRows.begin(), kRows.end());
    rows->insert(rows->end(), rdma_setting_rows().begin(), rdma_setting_rows().end());
    return rows;
  }();
  return *kAll;
}

Settings parse_settings(const std::function<const char*(const char*)>& lookup) {
  Settings settings;
  for (const SettingRow& row : setting_rows()) {
    const char* raw = lookup(row.name.data());
    std::string_view value = trimmed(raw != nullptr ? raw : "");
    if (value.empty() || row.parse(value, settings)) continue;
    std::string shown = row.is_secret() ? "..." : printable(value);
    std::string complaint = text("{}='{}' is not valid", row.name, shown);
    if (!row.forgiving) fail(Fault::kInvalidArgument, "{}; use {}", complaint, row.values);
    settings.remarks.push_back({LogLevel::kWarn, text("{} and is ignored; use {}", complaint, row.values)});
  }
  bool rank_order = settings.algorithm <= AlgorithmChoice::kDirect || settings.algorithm == AlgorithmChoice::kServers;
  if (settings.deterministic && !rank_order) {
    fail(Fault::kInvalidArgument,
         "SENNIT_ALGORITHM={} does not add in rank order, which SENNIT_DETERMINISTIC=1 asks for; unset one of them",
         algorithm_setting(settings.algorithm, settings.radix));
  }
  return settings;
}

SharingSettings parse_sharing_settings(const std::function<const char*(const char*)>& lookup) {
  SharingSettings settings;
  auto read = [&](const char* name, auto parse) {
    const char* raw = lookup(name);
    if (raw != nullptr) parse(trimmed(raw), settings);
  };
  read("SENNIT_ARBITER", parse_arbiter);
  read("SENNIT_ARBITER_DIR", parse_directory);
  read("SENNIT_JOB", parse_job);
  read("SENNIT_JOB_WEIGHT", parse_weight);
  read("SENNIT_JOB_STEPS", parse_steps);
  return settings;
}

Wire parse_wire_setting(const std::function<const char*(const char*)>& lookup) {
  Wire wire = Wire::kExact;
  if (const char* raw = lookup("SENNIT_WIRE")) parse_choice(trimmed(raw), kWireNames, wire);
  return wire;
}

Settings read_settings() {
  Settings settings = parse_settings(environment);
  for (std::string& line : misspelled_settings()) settings.remarks.push_back({LogLevel::kWarn, std::move(line)});
  set_log_level(settings.log_level);
  log_new_remarks(settings);
  return settings;
}

const char* environment(const char* name) { return std::getenv(name); }

std::string algorithm_setting(AlgorithmChoice algorithm, int radix) {
  std::string name(kAlgorithmNames.at(static_cast<size_t>(algorithm)));
  return algorithm == AlgorithmChoice::kRadix ? text("{}:{}", name, radix) : name;
}

}  // namespace sennit
