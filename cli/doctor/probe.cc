// The caller sends the token and gets a byte back. It then sends until the target answers with the rate.
#include "cli/doctor/probe.h"

#include <poll.h>

#include <algorithm>
#include <list>

#include "base/clock.h"
#include "base/error.h"
#include "net/secrecy.h"

namespace sennit::cli {
namespace {

using namespace std::chrono_literals;

constexpr Duration kPatience = 5s;
// Slow start, and any shaper's burst, end within the first.
constexpr Duration kWarmUp = 150ms;
constexpr Duration kTimed = 350ms;
constexpr size_t kPiece = size_t{256} << 10;
constexpr size_t kMostCallers = 64;

// The events that came before the deadline.
int await(int socket, int events, Time deadline) {
  pollfd one{socket, static_cast<int16_t>(events), 0};
  for (Time now = Clock::now(); now < deadline; now = Clock::now()) {
    auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline - now);
    if (poll(&one, 1, static_cast<int>(left.count())) > 0) return one.revents;
  }
  return 0;
}

// For words so short that they travel in one packet.
bool tell(int socket, const auto& word) { return send(socket, &word, sizeof word, MSG_NOSIGNAL) == sizeof word; }
bool hear(int socket, auto& word) { return recv(socket, &word, sizeof word, 0) == sizeof word; }

// The caller hangs up first, since closing with unread bytes could discard the answer.
void time_stream(int socket) {
  std::vector<char> piece(kPiece);
  std::optional<Time> first;
  std::optional<Time> start;
  double bytes = 0;
  bool told = false;
  for (Time deadline = Clock::now() + 2 * kPatience; await(socket, POLLIN, deadline) != 0;) {
    ssize_t got = recv(socket, piece.data(), piece.size(), 0);
    if (got <= 0) return;
    Time now = Clock::now();
    first = first.value_or(now);
    bytes += start ? static_cast<double>(got) : 0;
    if (!start && now - *first >= kWarmUp) start = now;
    if (!told && start && now - *start >= kTimed) told = tell(socket, bytes * 8 / 1e6 / to_seconds(now - *start));
  }
}

Probed unreachable(std::string reason) { return {.reason = std::move(reason)}; }

}  // namespace

ProbeTarget::ProbeTarget(const std::vector<net::IpAddress>& addresses, PortRange ports)
    : listeners_(net::tcp::listen(addresses, ports)),
      token_(net::random_word()),
      thread_([this](const std::stop_token& stop) { serve(stop); }) {}

// A stranger that says nothing holds up nobody.
void ProbeTarget::serve(const std::stop_token& stop) const {
  std::list<Descriptor> callers;
  for (; !stop.stop_requested(); std::this_thread::sleep_for(5ms)) {
    for (const Descriptor& listener : listeners_.sockets) {
      auto caller =
          Descriptor::from([&] { return accept4(listener.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC); });
      if (caller) callers.push_back(std::move(caller));
      if (callers.size() > kMostCallers) callers.pop_front();
    }
    std::erase_if(callers, [&](const Descriptor& caller) {
      uint64_t token = 0;
      errno = 0;
      if (!hear(caller.get(), token)) return errno != EAGAIN;
      if (token == token_ && tell(caller.get(), 'y')) time_stream(caller.get());
      return true;
    });
  }
}

Probed probe(const net::Route& route, uint16_t port, uint64_t token) {
  Descriptor stream = net::tcp::dial(route.remote, port, route.local, route.device);
  if (!stream) return unreachable(describe_errno(errno));
  int socket = stream.get();
  // What is still queued at the end would slow the next probe.
  linger discard{.l_onoff = 1, .l_linger = 0};
  setsockopt(socket, SOL_SOCKET, SO_LINGER, &discard, sizeof discard);
  if (await(socket, POLLOUT, Clock::now() + kPatience) == 0) return unreachable("no answer");
  if (!tell(socket, token)) return unreachable(describe_errno(errno));
  // The target may still be waiting for the end of a stream that died.
  char welcome = 0;
  if (await(socket, POLLIN, Clock::now() + 2 * kPatience) == 0 || !hear(socket, welcome)) {
    return unreachable("what answers there is not that host");
  }
  std::vector<char> piece(kPiece);
  for (Time deadline = Clock::now() + kPatience; int events = await(socket, POLLIN | POLLOUT, deadline);) {
    if (events == POLLOUT) {
      send(socket, piece.data(), piece.size(), MSG_NOSIGNAL);
      continue;
    }
    double mbps = 0;
    if (!hear(socket, mbps)) return unreachable("the stream broke");
    return {.outcome = Probed::Outcome::kCarries, .mbps = mbps};
  }
  return {.outcome = Probed::Outcome::kOnlySmallPackets};
}

}  // namespace sennit::cli
