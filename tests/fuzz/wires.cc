#include "tests/fuzz/wires.h"

#include <arpa/inet.h>
#include <sys/socket.h>

#include <cstring>
#include <filesystem>
#include <set>
#include <thread>

#include "net/shm/rail.h"
#include "net/shm/ring.h"
#include "net/tcp/rail.h"
#include "tests/support/socket_pair.h"

namespace sennit::fuzz {
namespace {

using net::Header;

// What the peer's rail was given. It may read a payload late, so the wire keeps them all.
using Sent = std::deque<ForgedFrame>;

class ForgingRail final : public net::Rail {
 public:
  ForgingRail(std::unique_ptr<Rail> real, Forger forger, Sent& sent)
      : real_(std::move(real)), forger_(std::move(forger)), sent_(sent) {}

  Traits traits() const override { return real_->traits(); }
  std::string describe() const override { return real_->describe(); }
  void start(net::RailSink& sink) override { real_->start(sink); }
  bool ready(size_t payload) override { return real_->ready(payload); }
  void flush() override { real_->flush(); }
  void close() override { real_->close(); }

  void push(const Header& header, const std::byte* payload) override {
    ForgedFrame genuine{header,
                        header.length > 0 ? std::string(reinterpret_cast<const char*>(payload), header.length) : ""};
    ForgedFrame& frame = sent_.emplace_back(genuine);
    forger_(frame);
    size_t most = traits().lossless ? traits().max_payload : 2 * net::kMaxFramePayload;
    if (frame.header.length > most || (frame.header.length > header.length && !ready(frame.header.length))) {
      frame = std::move(genuine);
    }
    frame.payload.resize(frame.header.length);
    real_->push(frame.header, reinterpret_cast<const std::byte*>(frame.payload.data()));
  }

  // The length is that of the NIC's read, and stays.
  void place(const Header& header, const std::byte* payload, const net::Placement& placement) override {
    ForgedFrame& frame = sent_.emplace_back(ForgedFrame{header, ""});
    forger_(frame);
    frame.header.length = header.length;
    frame.header.flags |= net::kPlaced;
    real_->place(frame.header, payload, placement);
  }

 private:
  std::unique_ptr<Rail> real_;
  Forger forger_;
  Sent& sent_;
};

class Stream final : public Wire {
 public:
  Stream(net::Poller& poller, LinkPair& pair, uint64_t epoch, Forger forger) {
    auto rail_to = [&](Side& side) {
      auto [near, far] = sennit::test::socket_pair();
      int little = 16 << 10;  // so that frames wait in the rail
      setsockopt(near.get(), SOL_SOCKET, SO_SNDBUF, &little, sizeof little);
      side.socket = std::move(far);
      return net::tcp::make_rail(poller, std::move(near));
    };
    pair.victim.adopt(rail_to(victim_), epoch);
    pair.peer.adopt(std::make_unique<ForgingRail>(rail_to(peer_), std::move(forger), sent_), epoch);
  }

  bool move(Dice& dice) override {
    bool forward = relay(dice, peer_, victim_);
    return relay(dice, victim_, peer_) || forward;
  }

  // The latest header if it is still to be had, since most bytes are payload.
  void damage(Dice& dice) override {
    take(peer_);
    if (sent_.empty()) return;
    size_t at = peer_.taken.rfind({reinterpret_cast<const char*>(&sent_.back().header), sizeof(Header)});
    if (at == std::string::npos) return dice.mutate(peer_.taken);
    dice.mutate(std::as_writable_bytes(std::span(peer_.taken)).subspan(at, sizeof(Header)));
  }

 private:
  struct Side {
    Descriptor socket;
    std::string taken;  // from its rail, and not yet passed on
  };

  static void take(Side& side) {
    std::array<char, 32 << 10> piece;
    ssize_t got = side.taken.size() < piece.size() ? recv(side.socket.get(), piece.data(), piece.size(), 0) : 0;
    if (got > 0) side.taken.append(piece.data(), got);
  }

  static bool relay(Dice& dice, Side& from, const Side& to) {
    take(from);
    size_t wanted = std::min(from.taken.size(), dice.one_in(4) ? dice.below(200) : SIZE_MAX);
    ssize_t sent = send(to.socket.get(), from.taken.data(), wanted, MSG_NOSIGNAL);
    bool had_some = sent >= 0 && !from.taken.empty();
    from.taken.erase(0, std::max<ssize_t>(sent, 0));
    return had_some;
  }

  Side victim_;
  Side peer_;
  Sent sent_;
};

class SharedMemory final : public Wire {
 public:
  SharedMemory(net::Poller& poller, LinkPair& pair, uint64_t epoch, Forger forger) {
    auto [victims, peers] = sennit::test::socket_pair();
    pair.victim.adopt(net::shm::make_rail(poller, std::move(victims), net::shm::map_memory(file_), false), epoch);
    auto real = net::shm::make_rail(poller, std::move(peers), net::shm::map_memory(file_), true);
    pair.peer.adopt(std::make_unique<ForgingRail>(std::move(real), std::move(forger), sent_), epoch);
  }

  void damage(Dice& dice) override {
    auto* inward = reinterpret_cast<net::shm::RingHead*>(view_.data());
    auto* outward = reinterpret_cast<net::shm::RingHead*>(view_.data() + view_.size() / 2);
    auto mutate = [&](void* field, size_t bytes) { dice.mutate({static_cast<std::byte*>(field), bytes}); };
    switch (dice.below(6)) {
      case 0: return mutate(&outward->taken, sizeof outward->taken);
      case 1: return mutate(dice.one_in(2) ? &outward->reader_asleep : &inward->writer_asleep, 1);
      default: return dice.mutate_value(inward->cells[(sent_.size() - 1) % net::shm::kCells].header);
    }
  }

 private:
  Descriptor file_ = net::shm::Segment::create(2 * (sizeof(net::shm::RingHead) + 2 * net::kSmallMessage));
  net::shm::Segment view_{file_};
  Sent sent_;
};

class Verbs final : public Wire {
 public:
  Verbs(net::verbs::Fabric& victims, net::verbs::Fabric& peers, net::Poller& poller, LinkPair& pair, uint64_t epoch,
        Forger forger)
      : victim_(*pair.victim.link), epoch_(epoch) {
    int heard = 0;
    auto path = [](const auto& from, const auto& to, bool leads) {
      return net::verbs::path_between(from.address(0), to.address(0), leads, 0).value();  // NOLINT
    };
    auto verdict = [&](const std::optional<std::string>& trouble) {
      if (trouble) throw std::runtime_error(*trouble);
      ++heard;
    };
    auto near = std::make_unique<net::verbs::VerbsRail>(victims, 0, 0, path(victims, peers, true), verdict);
    auto far = std::make_unique<net::verbs::VerbsRail>(peers, 0, 0, path(peers, victims, false), verdict);
    ring_ = near->address();
    peers_pair_ = far->queue_pair();
    near->aim_at(far->address());
    far->aim_at(ring_);
    near->queue_pair()->connect(path(victims, peers, true), far->address().pair, {}, victims.settings());
    far->queue_pair()->connect(path(peers, victims, false), ring_.pair, {}, peers.settings());
    near->call();
    while (heard < 2) poller.poll(true);
    pair.victim.adopt(std::move(near), epoch);
    pair.peer.adopt(std::make_unique<ForgingRail>(std::move(far), std::move(forger), sent_), epoch);
  }

  void damage(Dice& dice) override {
    if (!victim_.has_living_rail(epoch_) || sent_.empty()) return;
    if (dice.one_in(3)) return send_immediate(dice);
    void* latest = memmem(reinterpret_cast<void*>(ring_.ring), ring_.ring_bytes, &sent_.back().header, sizeof(Header));
    if (latest != nullptr) dice.mutate_value(*static_cast<Header*>(latest));
  }

 private:
  // The word that tells how far the ring is filled, and how much of the other direction is free.
  void send_immediate(Dice& dice) {
    std::shared_ptr<net::verbs::QueuePair> pair = peers_pair_.lock();
    if (!pair) return;
    uint32_t units = 0;
    for (const ForgedFrame& frame : sent_) units += 1 + (frame.header.bytes_following() + 63) / 64;
    uint32_t word = units % 4096;
    dice.mutate_value(word);
    ibv_send_wr request{};
    request.opcode = IBV_WR_RDMA_WRITE_WITH_IMM;
    request.wr_id = UINT64_MAX;  // nobody's
    request.imm_data = htonl(word);
    ibv_send_wr* refused = nullptr;
    ibv_post_send(pair->get(), &request, &refused);
  }

  const net::Link& victim_;
  uint64_t epoch_;
  net::verbs::RailAddress ring_;
  std::weak_ptr<net::verbs::QueuePair> peers_pair_;
  Sent sent_;
};

std::set<std::filesystem::path> threads() { return {std::filesystem::directory_iterator("/proc/self/task"), {}}; }

}  // namespace

std::unique_ptr<Wire> lay_stream(net::Poller& poller, LinkPair& pair, uint64_t epoch, Forger forger) {
  return std::make_unique<Stream>(poller, pair, epoch, std::move(forger));
}

std::unique_ptr<Wire> lay_shared_memory(net::Poller& poller, LinkPair& pair, uint64_t epoch, Forger forger) {
  return std::make_unique<SharedMemory>(poller, pair, epoch, std::move(forger));
}

std::unique_ptr<Wire> lay_verbs(Machine& victims, Machine& peers, LinkPair& pair, uint64_t epoch, Forger forger) {
  if (!victims.fabric || !peers.fabric) throw std::logic_error("a verbs wire needs two machines with devices");
  return std::make_unique<Verbs>(*victims.fabric, *peers.fabric, victims.poller, pair, epoch, std::move(forger));
}

void run_until_quiet(net::Poller& poller, LinkPair& pair, Wire& wire, Dice& dice) {
  const std::set<std::filesystem::path> earlier = threads();
  for (int idle = 0; idle < 4;) {
    pair.victim.settle();
    pair.peer.settle();
    bool moved = wire.move(dice);
    while (!std::ranges::includes(earlier, threads())) std::this_thread::sleep_for(std::chrono::microseconds(20));
    idle = poller.poll(true) || moved ? 0 : idle + 1;
  }
}

}  // namespace sennit::fuzz
