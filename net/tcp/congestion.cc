#include "net/tcp/congestion.h"

#include <linux/tcp.h>
#include <netinet/in.h>
#include <sys/socket.h>

#include <array>
#include <cstdint>
#include <string_view>

namespace sennit::net::tcp {
namespace {

constexpr std::string_view kAlwaysAllowed = "reno";
constexpr uint32_t kShortRoundTripMicroseconds = 2000;

bool choose(int socket, std::string_view algorithm) {
  return setsockopt(socket, IPPROTO_TCP, TCP_CONGESTION, algorithm.data(), algorithm.size()) == 0;
}

bool runs_bbr(int socket) {
  std::array<char, 16> name{};
  socklen_t length = name.size() - 1;
  return getsockopt(socket, IPPROTO_TCP, TCP_CONGESTION, name.data(), &length) == 0 &&
         std::string_view(name.data()).starts_with("bbr");
}

bool has_short_path(int socket) {
  tcp_info info{};
  socklen_t length = sizeof info;
  return getsockopt(socket, IPPROTO_TCP, TCP_INFO, &info, &length) == 0 &&
         info.tcpi_min_rtt <= kShortRoundTripMicroseconds;
}

}  // namespace

void use_plainest_control(int socket) { choose(socket, kAlwaysAllowed); }

void leave_pacing_to_the_link(int socket) {
  if (runs_bbr(socket) && has_short_path(socket) && !choose(socket, "cubic")) choose(socket, kAlwaysAllowed);
}

}  // namespace sennit::net::tcp
