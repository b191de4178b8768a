#pragma once

#include <gtest/gtest.h>
#include <poll.h>

#include <functional>

#include "net/connect/switchboard.h"
#include "net/shm/sockets.h"
#include "net/tcp/sockets.h"
#include "tests/fuzz/dice.h"

namespace sennit::fuzz {

// A switchboard without a thread, and the test's end of one connection to it: over loopback, or over a Unix socket.
class Exchange {
 public:
  explicit Exchange(bool shared_memory) : board_(settings_for(shared_memory), host_, poller_, site_) {
    me.shares_memory = shared_memory;
  }

  net::Switchboard& board() { return board_; }

  Descriptor dial() const {
    const net::Card& card = board_.card();
    if (me.shares_memory) return net::shm::dial(card.id);
    return net::tcp::dial(net::IpAddress::loopback(false), card.port, std::nullopt, "");
  }

  void converse(Descriptor socket) {
    if (!socket) fail_system("connect");
    conversation_ = std::make_unique<net::Conversation>(mine_, std::move(socket), [](uint32_t) {});
  }

  // Makes the switchboard dial `me`, where something must listen.
  std::shared_ptr<net::Link> link_to_me() {
    std::shared_ptr<net::Link> link = board_.link_to(me, 0);
    link->notify(1, {});
    board_.connect(*link);
    return link;
  }

  // Listens, and takes the switchboard's call.
  std::shared_ptr<net::Link> be_dialled() {
    if (me.shares_memory) {
      listeners_.sockets.push_back(net::shm::listen(me.id));
    } else {
      listeners_ = net::tcp::listen({net::IpAddress::loopback(false)}, {});
    }
    me.port = listeners_.port;
    std::shared_ptr<net::Link> link = link_to_me();
    pollfd calling{listeners_.sockets.front().get(), POLLIN, 0};
    if (poll(&calling, 1, 60'000) != 1) throw std::runtime_error("the switchboard did not dial");
    converse(Descriptor::from([&] { return accept4(calling.fd, nullptr, nullptr, SOCK_CLOEXEC); }));
    return link;
  }

  // In two pieces.
  template <class Message>
  void say(Dice& dice, const Message& message, int attachment = -1) {
    std::span<const std::byte> bytes = std::as_bytes(std::span(&message, 1));
    size_t cut = 1 + dice.below(bytes.size() - 1);
    conversation_->send(bytes.first(cut), attachment);
    poller_.poll(true);
    conversation_->send(bytes.subspan(cut));
  }

  // False if the switchboard hangs up first, or `enough` comes true.
  template <class Message>
  bool hear(Message& message, const std::function<bool()>& enough = nullptr) {
    try {
      for (; !enough || !enough(); poller_.poll(true)) {
        if (conversation_->receive(std::as_writable_bytes(std::span(&message, 1)))) return true;
      }
    } catch (const net::Unanswered&) {
    }
    return false;
  }

  net::Card me{net::random_word(), {1, 2}, 1, 1, 0, false, {}};
  const net::Terms terms{5, 1 << 20, std::chrono::seconds(1), "the test"};

 private:
  const Settings& settings_for(bool shared_memory) {
    settings_.transport = shared_memory ? TransportChoice::kShm : TransportChoice::kTcp;
    host_.machine_id = host_.host_id = 1;
    return settings_;
  }

  Settings settings_;
  net::Host host_;
  net::Poller poller_{1, -1};
  net::Site site_{-1};
  net::Switchboard board_;
  net::Poller mine_{1, -1};
  net::tcp::Listeners listeners_{};
  std::unique_ptr<net::Conversation> conversation_;
};

// True is shared memory.
inline std::string name_of_transport(const testing::TestParamInfo<bool>& transport) {
  return transport.param ? "SharedMemory" : "Tcp";
}

}  // namespace sennit::fuzz
