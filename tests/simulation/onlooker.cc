#include "tests/simulation/onlooker.h"

#include <poll.h>
#include <unistd.h>

#include <array>

#include "base/error.h"
#include "net/local_sockets.h"
#include "net/status/server.h"

namespace sennit::test::simulation {
namespace {

std::string read_to_the_end(const Descriptor& socket) {
  std::string all;
  for (std::array<char, 1024> piece;;) {
    pollfd readable{socket.get(), POLLIN, 0};
    ppoll(&readable, 1, nullptr, nullptr);
    ssize_t got = recv(socket.get(), piece.data(), piece.size(), 0);
    if (got <= 0) return all;
    all.append(piece.data(), got);
  }
}

}  // namespace

void look_on(Job& job, uint64_t endpoint) {
  std::string name = text("{}{}-{}-{:016x}", net::kStatusSocketPrefix, geteuid(), getpid(), endpoint);
  while (Descriptor socket = net::dial_locally(name)) {
    std::string answer = read_to_the_end(socket);
    if (answer.empty()) continue;
    try {
      net::decode_status(answer);
      ++job.outcome().snapshots_read;
    } catch (const Error& error) {
      job.complain(text("an unreadable snapshot: {}", error.what()));
    }
  }
}

}  // namespace sennit::test::simulation
