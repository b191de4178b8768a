#include "base/rdma_settings.h"

#include <arpa/inet.h>
#include <strings.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>

namespace sennit {
namespace {

// Decimal, 0x for hexadecimal or 0 for octal. What follows the digits is ignored.
std::optional<int64_t> nccl_number(std::string_view value) {
  std::string digits(value);
  char* end = nullptr;
  errno = 0;
  int64_t number = std::strtoll(digits.c_str(), &end, 0);
  if (errno != 0 || end == digits.c_str()) return std::nullopt;
  return number;
}

// A row whose value is a number from kLeast to kMost. A negative one counts as unset.
template <const std::string_view& kName, auto kField, int kLeast, int kMost>
constexpr SettingRow number_row(std::string_view values, std::string_view fallback, std::string_view meaning) {
  auto parse = [](std::string_view value, Settings& into) {
    std::optional<int64_t> number = nccl_number(value);
    if (!number || *number < 0) return number.has_value();
    int kept = static_cast<int>(std::clamp<int64_t>(*number, kLeast, kMost));
    into.rdma.*kField = kept;
    if (kept != *number) {
      into.remarks.push_back({LogLevel::kInfo, text("{}={} is out of range and counts as {}", kName, *number, kept)});
    }
    return true;
  };
  return {kName, values, fallback, meaning, parse, /*forgiving=*/true};
}

bool parse_disabled(std::string_view value, Settings& into) {
  std::optional<int64_t> number = nccl_number(value);
  into.rdma.disabled = number.value_or(0) != 0;
  return number.has_value();
}

bool parse_devices(std::string_view value, Settings& into) {
  into.rdma.devices = value;
  return true;
}

bool parse_family(std::string_view value, Settings& into) {
  std::string word(value);
  if (strcasecmp(word.c_str(), "AF_INET") == 0) into.rdma.family = AddressFamily::kIpv4;
  if (strcasecmp(word.c_str(), "AF_INET6") == 0) into.rdma.family = AddressFamily::kIpv6;
  return into.rdma.family != AddressFamily::kAny;
}

bool parse_range(std::string_view value, Settings& into) {
  if (!parse_network(value)) return false;
  into.rdma.address_range = value;
  return true;
}

bool parse_relaxed_ordering(std::string_view value, Settings& into) {
  std::optional<int64_t> number = nccl_number(value);
  into.rdma.relaxed_ordering = number != 0;
  return number.has_value();
}

constexpr std::string_view kGidIndex = "NCCL_IB_GID_INDEX";
constexpr std::string_view kRoceVersion = "NCCL_IB_ROCE_VERSION_NUM";
constexpr std::string_view kRoutableGidIndex = "NCCL_IB_ROUTABLE_FLID_GID_INDEX";
constexpr std::string_view kPartition = "NCCL_IB_PKEY";
constexpr std::string_view kServiceLevel = "NCCL_IB_SL";
constexpr std::string_view kTrafficClass = "NCCL_IB_TC";
constexpr std::string_view kTimeout = "NCCL_IB_TIMEOUT";
constexpr std::string_view kRetries = "NCCL_IB_RETRY_CNT";
constexpr std::string_view kQueuePairs = "NCCL_IB_QPS_PER_CONNECTION";

constexpr std::array kRows = {
    SettingRow{"NCCL_IB_DISABLE", "0 or 1", "0", "1 keeps sennit off RDMA.", parse_disabled, true},
    SettingRow{"NCCL_IB_HCA", "DEVICE or DEVICE:PORT, with commas; a leading ^ excludes, = matches whole names",
               "every active port", "The RDMA ports to use. Without =, a name is a prefix.", parse_devices, true},
    number_row<kGidIndex, &RdmaSettings::gid_index, 0, 255>("0 to 255", "chosen per port",
                                                            "The one GID that RoCE ports use."),
    SettingRow{"NCCL_IB_ADDR_FAMILY", "AF_INET or AF_INET6", "AF_INET", "The IP version that RoCE ports prefer.",
               parse_family, true},
    SettingRow{"NCCL_IB_ADDR_RANGE", "ADDRESS/BITS", "any address", "The network in which a RoCE port's GID must lie.",
               parse_range, true},
    number_row<kRoceVersion, &RdmaSettings::roce_version, 1, 2>("1 or 2", "2",
                                                                "The RoCE version, on ports that have both."),
    number_row<kRoutableGidIndex, &RdmaSettings::routable_gid_index, 0, 255>(
        "0 to 255", "1", "The GID that an InfiniBand port uses if it holds a floating LID, for routers."),
    number_row<kPartition, &RdmaSettings::partition_index, 0, 65535>(
        "0 to 65535", "a partition that both ends have", "The index of the partition key in the port's table."),
    number_row<kServiceLevel, &RdmaSettings::service_level, 0, 15>("0 to 15", "NCCL's traffic class, or 0",
                                                                   "The service level of queue pairs."),
    number_row<kTrafficClass, &RdmaSettings::traffic_class, 0, 255>(
        "0 to 255", "NCCL's traffic class, or 0", "The traffic class, which picks RoCE's lossless queue."),
    number_row<kTimeout, &RdmaSettings::timeout, 0, 31>(
        "0 to 31", "20", "A NIC sends a packet again after 4.096 µs times 2 to this power; with 0, never."),
    number_row<kRetries, &RdmaSettings::retries, 0, 7>("0 to 7", "7",
                                                       "How often it does so before the queue pair fails."),
    number_row<kQueuePairs, &RdmaSettings::queue_pairs, 1, 16>("1 to 16", "2",
                                                               "Queue pairs per peer and port, for bulk traffic."),
    SettingRow{"NCCL_IB_PCI_RELAXED_ORDERING", "0, 1 or 2", "2",
               "0 keeps a NIC's writes to payload memory in PCI order. 1 and 2 relax it where the NIC can.",
               parse_relaxed_ordering, true},
};

}  // namespace

std::span<const SettingRow> rdma_setting_rows() { return kRows; }

std::optional<Network> parse_network(std::string_view value) {
  size_t slash = value.find('/');
  if (slash == std::string_view::npos) return std::nullopt;
  std::string address(value.substr(0, slash));
  Network network;
  network.v6 = address.find(':') != std::string::npos;
  int64_t bits = parse_integer(value.substr(slash + 1)).value_or(-1);
  if (bits < 0 || bits > (network.v6 ? 128 : 32)) return std::nullopt;
  if (inet_pton(network.v6 ? AF_INET6 : AF_INET, address.c_str(), network.bytes.data()) != 1) return std::nullopt;
  network.prefix = static_cast<uint8_t>(bits);
  return network;
}

}  // namespace sennit
