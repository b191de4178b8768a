#include "tests/simulation/socket.h"

#include <netinet/in.h>

#include <algorithm>
#include <cstring>

namespace sennit::test::simulation {
namespace {

std::string bytes_of(const sockaddr* address, socklen_t length) {
  return {reinterpret_cast<const char*>(address), length};
}

std::string bytes_of(const net::IpAddress& address, uint16_t port) {
  net::SocketAddress whole = address.with_port(port);
  return bytes_of(whole.get(), whole.length);
}

}  // namespace

size_t Socket::window() const {
  constexpr size_t kUnixWindow = size_t{208} << 10;  // Linux's default
  return connection_->tcp ? network_.weather_.window : kUnixWindow;
}

uint32_t Socket::events() {
  if (error_ != 0) return EPOLLIN | EPOLLOUT | EPOLLERR | EPOLLHUP;
  bool readable = !callers_.empty() || !unread_.empty() || ended_;
  bool writable = connection_ && far_end().held <= window() / 2;
  return (readable ? EPOLLIN : 0U) | (writable ? EPOLLOUT : 0U);
}

void Socket::close() {
  if (std::exchange(listening_, false)) network_.listeners_.erase(address_);
  for (const std::shared_ptr<Socket>& caller : std::exchange(callers_, {})) caller->close();
  if (!connection_ || std::exchange(connection_->ends[side_].socket, nullptr) == nullptr || error_ != 0) return;
  // With unread bytes Linux resets the connection, and never sends again what the network has lost.
  bool abrupt = !unread_.empty() && connection_->tcp;
  if (abrupt && (process_.killed || network_.blocked_until(*connection_) > network_.world_.now())) {
    network_.lose_the_latest(far_end());
  }
  network_.transmit(connection_, 1 - side_, {abrupt ? Packet::Kind::kReset : Packet::Kind::kEnd});
}

void Socket::sever() {
  close();
  if (connection_) error_ = ECONNRESET;
  changed();
}

void Socket::bind(const sockaddr* address, socklen_t length) {
  std::optional<net::IpAddress> ip = net::IpAddress::from(address);
  bool any_port = ip && reinterpret_cast<const sockaddr_in*>(address)->sin_port == 0;
  address_ = any_port ? bytes_of(*ip, ++network_.last_port_) : bytes_of(address, length);
}

void Socket::listen() {
  listening_ = true;
  network_.listeners_[address_] = this;
}

std::shared_ptr<Socket> Socket::accept() {
  if (callers_.empty()) return nullptr;
  std::shared_ptr<Socket> caller = std::move(callers_.front());
  callers_.pop_front();
  return caller;
}

void Socket::attach(const std::shared_ptr<Connection>& connection, int side) {
  connection_ = connection;
  side_ = side;
  connection->ends[side].socket = this;
  connection->ends[side].rank = process_.rank;
}

int Socket::connect(const sockaddr* address, socklen_t length) {
  std::optional<net::IpAddress> ip = net::IpAddress::from(address);
  auto connection = std::make_shared<Connection>();
  connection->address = bytes_of(address, length);
  auto listener = network_.listeners_.find(connection->address);
  if (process_.killed || (!ip && listener == network_.listeners_.end())) return -ECONNREFUSED;
  connection->tcp = ip.has_value();
  connection->ends[0].host = process_.host;
  connection->ends[1].host = ip && !ip->is_loopback() ? ip->bytes[3] - 1 : process_.host;
  if (connection->ends[1].host != process_.host) connection->nic = ip->bytes[1];
  network_.connections_.push_back(connection);
  attach(connection, 0);
  if (!ip) {
    listener->second->on_call(connection);
    return 0;
  }
  network_.transmit(connection, 1, {Packet::Kind::kOpen});
  return -EINPROGRESS;
}

void Socket::on_call(const std::shared_ptr<Connection>& connection) {
  callers_.emplace_back(std::make_shared<Socket>(network_, process_))->attach(connection, 1);
  changed();
}

std::string Socket::peer_address() const {
  if (side_ == 0 || connection_->nic < 0) return connection_->address;
  return bytes_of(Network::address_of(far_end().host, connection_->nic), 1);
}

void Socket::stop_reading() {
  ended_ = true;
  changed();
}

void Socket::on_packet(Packet packet) {
  if (error_ != 0) return;
  switch (packet.kind) {
    case Packet::Kind::kData: unread_.push_back(std::move(packet)); break;
    case Packet::Kind::kEnd: ended_ = true; break;
    case Packet::Kind::kRefusal: error_ = ECONNREFUSED; break;
    default: error_ = ECONNRESET;
  }
  changed();
}

ssize_t Socket::send(std::span<const iovec> pieces, Attachment attachment) {
  if (error_ != 0) return -EPIPE;
  size_t room = window() - std::min(far_end().held, window());
  if (room == 0) return -EAGAIN;
  Bytes bytes;
  for (const iovec& piece : pieces) {
    const auto* start = static_cast<const std::byte*>(piece.iov_base);
    bytes.insert(bytes.end(), start, start + std::min(piece.iov_len, room - bytes.size()));
  }
  ssize_t taken = std::ssize(bytes);
  Dice& dice = network_.world_.dice();
  while (connection_->tcp && bytes.size() > 1 && dice.one_in(4)) {
    auto cut = bytes.begin() + static_cast<ptrdiff_t>(dice.spread(1, bytes.size() - 1));
    network_.transmit(connection_, 1 - side_, {Packet::Kind::kData, Bytes(bytes.begin(), cut)});
    bytes.erase(bytes.begin(), cut);
  }
  network_.transmit(connection_, 1 - side_, {Packet::Kind::kData, std::move(bytes), std::move(attachment)});
  return taken;
}

ssize_t Socket::receive(std::span<const iovec> pieces, Attachment& attachment) {
  if (unread_.empty()) return error_ != 0 ? -error_ : ended_ ? 0 : -EAGAIN;
  size_t taken = 0;
  for (const iovec& piece : pieces) {
    for (size_t filled = 0; filled < piece.iov_len && !unread_.empty();) {
      Packet& first = unread_.front();
      size_t length = std::min(piece.iov_len - filled, first.bytes.size() - read_of_first_);
      std::memcpy(static_cast<std::byte*>(piece.iov_base) + filled, &first.bytes[read_of_first_], length);
      if (first.attachment) attachment = std::move(first.attachment);
      filled += length;
      taken += length;
      read_of_first_ = (read_of_first_ + length) % first.bytes.size();
      if (read_of_first_ == 0) unread_.pop_front();
    }
  }
  connection_->ends[side_].held -= taken;
  if (Socket* sender = far_end().socket) sender->changed();
  return static_cast<ssize_t>(taken);
}

}  // namespace sennit::test::simulation
