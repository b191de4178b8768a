#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/clock.h"
#include "base/host_port.h"
#include "base/log.h"
#include "base/wire.h"

namespace sennit {

enum class TransportChoice : uint8_t { kAuto, kTcp, kShm, kVerbs };
enum class CollNetChoice : uint8_t { kAuto, kOn, kOff };
enum class CollNetReduce : uint8_t { kCpu, kGpu };
enum class GpuWait : uint8_t { kHost, kStream };
enum class AlgorithmChoice : uint8_t { kAuto, kOneShot, kDirect, kRadix, kRing, kTwoLevel, kServers };
enum class AddressFamily : uint8_t { kAny, kIpv4, kIpv6 };
enum class PlanChoice : uint8_t { kAuto, kWhole, kSplit, kEqual, kUnequal };
enum class OverlapChoice : uint8_t { kOff, kCpu, kOn };

// The words of a setting, in the order of its enumeration.
inline constexpr std::array<std::string_view, 4> kLogNames = {"off", "warn", "info", "debug"};
inline constexpr std::array<std::string_view, 5> kPlanNames = {"auto", "whole", "split", "equal", "unequal"};
inline constexpr std::array<std::string_view, 3> kOverlapNames = {"off", "cpu", "on"};

struct PortRange {
  uint16_t first = 0;  // 0: any free port
  uint16_t last = 0;
};

// NCCL's NCCL_IB_* variables. The table in rdma_settings.cc documents each field.
struct RdmaSettings {
  bool disabled = false;
  std::string devices;
  std::optional<int> gid_index;
  AddressFamily family = AddressFamily::kAny;
  std::string address_range;
  int roce_version = 2;
  int routable_gid_index = 1;
  std::optional<int> partition_index;
  std::optional<int> service_level;
  std::optional<int> traffic_class;
  int timeout = 20;
  int retries = 7;
  int queue_pairs = 2;
  bool relaxed_ordering = true;
};

// The table in settings.cc documents each field.
struct Settings {
  TransportChoice transport = TransportChoice::kAuto;
  std::optional<Duration> timeout;
  PortRange ports;
  LogLevel log_level = LogLevel::kWarn;
  bool deterministic = false;
  Wire wire = Wire::kExact;
  AlgorithmChoice algorithm = AlgorithmChoice::kAuto;
  int radix = 2;            // of kRadix
  uint64_t block_size = 0;  // 0: chosen per call
  int tcp_streams = 0;      // 0: chosen by the NIC's speed
  int threads = 0;          // 0: chosen by the NICs' speed and the free cores
  int nccl_devices = 1;
  CollNetChoice collnet = CollNetChoice::kAuto;
  CollNetReduce collnet_reduce = CollNetReduce::kCpu;
  int gpu_blocks = 16;
  GpuWait gpu_wait = GpuWait::kHost;
  RdmaSettings rdma;
  std::string rendezvous;
  std::vector<HostPort> servers;
  std::string socket_ifname;
  AddressFamily socket_family = AddressFamily::kAny;
  std::string host_id;
  bool serve_gloo = true;
  OverlapChoice overlap = OverlapChoice::kCpu;
  PlanChoice plan = PlanChoice::kAuto;
  int verify_steps = 0;
  std::string trace;

  // On values that were ignored or clamped, for read_settings() to log.
  struct Remark {
    LogLevel level;
    std::string line;
  };
  std::vector<Remark> remarks;

  // How long a peer may be silent, and how long start-up waits for a rank.
  Duration silence_limit() const { return timeout.value_or(std::chrono::seconds(60)); }
  Duration startup_limit() const { return timeout.value_or(std::chrono::seconds(600)); }
};

struct SettingRow {
  std::string_view name;
  std::string_view values;  // what is accepted
  std::string_view fallback;
  std::string_view meaning;
  bool (*parse)(std::string_view value, Settings& into);
  bool forgiving = false;  // a bad value is a warning, and counts as unset

  bool is_secret() const { return name.ends_with("_SECRET") || name.ends_with("_TOKEN"); }
};

std::span<const SettingRow> setting_rows();

// Throws, naming the variable, its value and what is accepted. An empty value counts as unset.
Settings parse_settings(const std::function<const char*(const char*)>& lookup);

// Parses the environment and applies the log level.
Settings read_settings();

// Set by a `sennit run` that was not asked for verbs, which has not run on hardware.
inline constexpr const char* kKeepEngineOffRdma = "_SENNIT_KEEP_ENGINE_OFF_RDMA";

// A variable of a launcher or of NCCL, or null. The only other way in for the environment.
const char* environment(const char* name);

// The value of SENNIT_ALGORITHM that gives this choice.
std::string algorithm_setting(AlgorithmChoice algorithm, int radix);

}  // namespace sennit
