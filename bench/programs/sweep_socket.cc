// The limit for TCP: each rank sends its input to the next while it receives from the one before, and adds nothing.
#include <ifaddrs.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <fstream>
#include <thread>

#include "base/clock.h"
#include "base/descriptor.h"
#include "base/error.h"
#include "bench/programs/sweep.h"

namespace sennit::bench {
namespace {

constexpr std::chrono::milliseconds kPatience = std::chrono::seconds(60);

struct Options {
  std::string meeting;
  std::string interface = "lo";
  uint64_t chunk = uint64_t{256} << 10U;
  uint64_t send_buffer = 0;
  bool duplex = false;
  bool spin = false;
};

sockaddr* generic(sockaddr_in& address) { return reinterpret_cast<sockaddr*>(&address); }

sockaddr_in address_of(const std::string& interface) {
  ifaddrs* first = nullptr;
  if (getifaddrs(&first) != 0) fail_system("list the interfaces");
  std::unique_ptr<ifaddrs, decltype(&freeifaddrs)> owner(first, freeifaddrs);
  for (const ifaddrs* entry = first; entry != nullptr; entry = entry->ifa_next) {
    if (entry->ifa_name == interface && entry->ifa_addr != nullptr && entry->ifa_addr->sa_family == AF_INET) {
      return *reinterpret_cast<const sockaddr_in*>(entry->ifa_addr);
    }
  }
  fail(Fault::kInvalidArgument, "--interface '{}' has no IPv4 address", printable(interface));
}

Descriptor open_socket() {
  Descriptor opened = Descriptor::from([] { return socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0); });
  if (!opened) fail_system("open a socket");
  return opened;
}

void await(std::span<pollfd> sockets) {
  if (poll(sockets.data(), sockets.size(), kPatience.count()) == 0) fail(Fault::kTimedOut, "a neighbour is silent");
}

// Listens, and leaves the address in `card`.
Descriptor listen_at(sockaddr_in address, const std::string& card) {
  Descriptor listener = open_socket();
  socklen_t length = sizeof address;
  if (bind(listener.get(), generic(address), length) != 0 || listen(listener.get(), 1) != 0 ||
      getsockname(listener.get(), generic(address), &length) != 0) {
    fail_system("listen");
  }
  if (!std::ofstream(card).write(reinterpret_cast<const char*>(&address), sizeof address).flush()) {
    fail_system(text("write {}", card));
  }
  return listener;
}

Descriptor connect_to(const std::string& card) {
  sockaddr_in address{};
  Time deadline = Clock::now() + kPatience;
  while (!std::ifstream(card).read(reinterpret_cast<char*>(&address), sizeof address)) {
    if (Clock::now() > deadline) fail(Fault::kTimedOut, "the next rank did not write {}", card);
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
  }
  Descriptor connection = open_socket();
  if (connect(connection.get(), generic(address), sizeof address) != 0) fail_system("connect to the next rank");
  return connection;
}

Descriptor accept_from(const Descriptor& listener) {
  std::array waiting{pollfd{listener.get(), POLLIN, 0}};
  await(waiting);
  Descriptor connection = Descriptor::from([&] { return accept4(listener.get(), nullptr, nullptr, SOCK_CLOEXEC); });
  if (!connection) fail_system("accept the previous rank");
  return connection;
}

void set_option(int connection, int level, int name, int value) {
  if (setsockopt(connection, level, name, &value, sizeof value) != 0) fail_system("set a socket option");
}

// The bytes that a non-blocking send or recv moved.
size_t moved(ssize_t result) {
  if (result == 0) fail(Fault::kPeerLost, "a neighbour left");
  if (result < 0 && errno != EAGAIN && errno != EINTR) fail_system("copy through a socket");
  return std::max<ssize_t>(result, 0);
}

class SocketCopy final : public Contender {
 public:
  SocketCopy(Place place, const Options& options) : options_(options) {
    if (options.chunk == 0) fail(Fault::kInvalidArgument, "--chunk must be at least 1");
    if (options.duplex && place.size != 2) fail(Fault::kInvalidArgument, "--duplex needs two ranks");
    if (!std::filesystem::is_directory(options.meeting)) fail(Fault::kInvalidArgument, "--meeting needs a folder");
    auto card = [&](int rank) { return text("{}/socket-{}", options.meeting, rank % place.size); };
    Descriptor listener = listen_at(address_of(options.interface), card(place.rank));
    next_ = connect_to(card(place.rank + 1));
    previous_ = accept_from(listener);
    out_ = options.duplex && place.rank == 1 ? previous_.get() : next_.get();
    in_ = options.duplex ? out_ : previous_.get();
    set_option(out_, IPPROTO_TCP, TCP_NODELAY, 1);
    if (options.send_buffer != 0) set_option(out_, SOL_SOCKET, SO_SNDBUF, static_cast<int>(options.send_buffer));
  }

  void run(const float* input, float* output, uint64_t count) override {
    std::span unsent = std::as_bytes(std::span(input, count));
    std::span unfilled = std::as_writable_bytes(std::span(output, count));
    while (!unsent.empty() || !unfilled.empty()) {
      size_t sent = unsent.empty() ? 0 : moved(send(out_, unsent.data(), chunk(unsent), MSG_DONTWAIT | MSG_NOSIGNAL));
      size_t received = unfilled.empty() ? 0 : moved(recv(in_, unfilled.data(), chunk(unfilled), MSG_DONTWAIT));
      unsent = unsent.subspan(sent);
      unfilled = unfilled.subspan(received);
      if (sent + received == 0 && !options_.spin) {
        std::array waiting{pollfd{unsent.empty() ? -1 : out_, POLLOUT, 0},
                           pollfd{unfilled.empty() ? -1 : in_, POLLIN, 0}};
        await(waiting);
      }
    }
  }

  int output_weight(Place place) const override { return input_weight((place.rank + place.size - 1) % place.size); }

  float largest(Place place, float mine) override {
    for (int step = 1; step < place.size; ++step) {
      float theirs = 0;
      run(&mine, &theirs, 1);
      mine = std::max(mine, theirs);
    }
    return mine;
  }

 private:
  size_t chunk(std::span<const std::byte> rest) const { return std::min<size_t>(rest.size(), options_.chunk); }

  Options options_;
  Descriptor next_;
  Descriptor previous_;
  int out_ = -1;
  int in_ = -1;
};

}  // namespace
}  // namespace sennit::bench

int main(int argc, char** argv) {
  using namespace sennit::bench;
  Options options;
  return run_sweep(argc, argv,
                   {{"--meeting", "an empty folder that all ranks see", &options.meeting},
                    {"--interface", "the interface to listen on", &options.interface},
                    {"--chunk", "the most bytes in one send or recv", &options.chunk},
                    {"--send-buffer", "SO_SNDBUF, in place of the kernel's choice", &options.send_buffer},
                    {"--duplex", "two ranks use one connection both ways", &options.duplex},
                    {"--spin", "poll and never sleep", &options.spin}},
                   [&](Place place) { return std::make_unique<SocketCopy>(place, options); });
}
