#pragma once

#include <deque>
#include <memory>
#include <span>
#include <string>

#include "tests/simulation/network.h"

namespace sennit::test::simulation {

// A non-blocking stream socket, IPv4 or Unix. Calls return what Linux's do, but a failure as a negative errno.
class Socket final : public File {
 public:
  Socket(Network& network, Process& process) : File(network.world_), network_(network), process_(process) {}

  uint32_t events() override;
  void close() override;
  // Closes it, but for its descriptor, on which calls fail from now on.
  void sever();

  void bind(const sockaddr* address, socklen_t length);
  void listen();
  // Null if nobody has called.
  std::shared_ptr<Socket> accept();
  int connect(const sockaddr* address, socklen_t length);
  void stop_reading();

  // The bytes of a sockaddr.
  const std::string& address() const { return address_; }
  std::string peer_address() const;

  ssize_t send(std::span<const iovec> pieces, Attachment attachment);
  ssize_t receive(std::span<const iovec> pieces, Attachment& attachment);

  // For the network.
  void on_call(const std::shared_ptr<Connection>& connection);
  void on_packet(Packet packet);

 private:
  void attach(const std::shared_ptr<Connection>& connection, int side);
  size_t window() const;
  Connection::End& far_end() const { return connection_->ends[1 - side_]; }

  Network& network_;
  Process& process_;
  std::string address_;
  bool listening_ = false;
  std::deque<std::shared_ptr<Socket>> callers_;

  std::shared_ptr<Connection> connection_;
  int side_ = 0;
  std::deque<Packet> unread_;
  size_t read_of_first_ = 0;
  bool ended_ = false;
  int error_ = 0;
};

}  // namespace sennit::test::simulation
