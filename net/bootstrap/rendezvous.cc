#include "net/bootstrap/rendezvous.h"

#include <netinet/in.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <random>

#include "base/hash.h"
#include "net/bootstrap/proof.h"
#include "net/bootstrap/roles.h"

namespace sennit::net {
namespace {

using bootstrap::Kind;
using bootstrap::Place;
using bootstrap::Request;

// How long rank 0 waits for a taken port, which an earlier run may be about to give up.
constexpr Duration kPortWait = std::chrono::seconds(3);
constexpr Duration kPortRetry = std::chrono::milliseconds(100);

// The same for every call from one thread of one process.
uint64_t caller_id() {
  static const uint64_t kSalt = [] {
    std::random_device source;
    return std::uniform_int_distribution<uint64_t>()(source);
  }();
  return kSalt + syscall(SYS_gettid);  // glibc 2.28 has no gettid
}

void check(const Launch& launch, size_t bytes) {
  if (launch.size > bootstrap::kMostRanks || launch.rank < 0 || launch.rank >= launch.size) {
    fail(Fault::kInvalidArgument, "rank {} of {} is not valid; a job has 1 to {} ranks, numbered from 0", launch.rank,
         launch.size, bootstrap::kMostRanks);
  }
  if (bytes > bootstrap::kMostContribution) {
    fail(Fault::kInvalidArgument, "a rank may bring {} bytes to the rendezvous, not {}", bootstrap::kMostContribution,
         bytes);
  }
}

std::string listen_and_serve(const Request& request, std::span<const Place> places) {
  Time give_up = std::min(request.deadline, Clock::now() + kPortWait);
  for (;;) {
    for (const Place& place : places) {
      if (Descriptor listener = bootstrap::listen_at(place)) return serve(request, place, std::move(listener));
    }
    int code = errno;
    if (code != EADDRINUSE || Clock::now() >= give_up) {
      fail(Fault::kSystem, "rank 0 cannot listen at {}: {}; name another port in SENNIT_RENDEZVOUS",
           places.front().to_string(), describe_errno(code));
    }
    // If a second rank 0 of this job has the port, calling on it fails every rank with that news.
    Request visit = request;
    visit.deadline = Clock::now() + kPortRetry;
    std::string obstacle;
    join(visit, places.first(1), obstacle);
  }
}

std::string meet(const Launch& launch, Kind kind, std::string_view content, Duration limit) {
  check(launch, content.size());
  if (launch.size == 1) return std::string(content);
  std::vector<Place> places = {Place::parse(launch.rendezvous, "the rendezvous")};
  for (const std::string& other : launch.alternatives) places.push_back(Place::parse(other, "the rendezvous"));
  const char* secret = environment("SENNIT_RENDEZVOUS_SECRET");
  Time now = Clock::now();
  Request request{.kind = kind,
                  .job = stable_hash(launch.job),
                  .arrival = {.caller = caller_id(), .rank = launch.rank, .size = launch.size},
                  .content = std::string(content),
                  .start = now,
                  .deadline = now + limit,
                  .secret = bootstrap::secret_from(secret != nullptr ? secret : "")};
  if (launch.rank == 0) return listen_and_serve(request, places);
  std::string obstacle;
  if (std::optional<std::string> all = join(request, places, obstacle)) return std::move(*all);
  fail(Fault::kTimedOut,
       "rank {} did not find rank 0 at {} within {:g} s (SENNIT_TIMEOUT); check that rank 0 started and that a "
       "firewall lets the port through, or set SENNIT_RENDEZVOUS",
       launch.rank, obstacle, to_seconds(limit));
}

}  // namespace

std::vector<std::byte> rendezvous(const Launch& launch, const Settings& settings, std::span<const std::byte> mine) {
  std::string_view content(reinterpret_cast<const char*>(mine.data()), mine.size());
  std::string all = meet(launch, Kind::kJoin, content, settings.startup_limit());
  std::span<const std::byte> bytes = std::as_bytes(std::span(all));
  return {bytes.begin(), bytes.end()};
}

void withdraw(const Launch& launch, const Settings& settings, const std::string& reason) {
  try {
    meet(launch, Kind::kWithdraw, std::string_view(reason).substr(0, bootstrap::kMostReason),
         std::min(settings.startup_limit(), bootstrap::kFarewell));
  } catch (const std::exception& outcome) {
    log(LogLevel::kDebug, "withdrew from the rendezvous: {}", outcome.what());
  }
}

// A socket that is bound but does not listen keeps the port from others, yet lets rank 0 bind it too.
LocalRendezvous::LocalRendezvous() : reservation_(bootstrap::open_stream(AF_INET)) {
  IpAddress loopback = IpAddress::loopback(false);
  SocketAddress any_port = loopback.with_port(0);
  sockaddr_in bound{};
  socklen_t length = sizeof bound;
  if (!reservation_ || bind(reservation_.get(), any_port.get(), any_port.length) != 0 ||
      getsockname(reservation_.get(), reinterpret_cast<sockaddr*>(&bound), &length) != 0) {
    fail_system("reserve a port on loopback");
  }
  address_ = loopback.to_string(ntohs(bound.sin_port));
}

}  // namespace sennit::net
