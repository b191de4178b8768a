#include "net/shm/rail.h"

#include <sys/socket.h>

#include <bit>

#include "net/shm/ring.h"

namespace sennit::net::shm {
namespace {

// A ring is fastest if a line has left the reader's own cache before it is written again. Many peers cannot all have
// that much, and together they turn the cache over anyway.
size_t ring_bytes_for(size_t peers) {
  if (peers <= 2) return size_t{2} << 20;
  return peers <= 16 ? size_t{512} << 10 : size_t{256} << 10;
}

uint32_t ring_bytes_of(const Segment& memory) { return static_cast<uint32_t>(memory.size() / 2 - sizeof(RingHead)); }

Ring ring_in(const Segment& memory, bool first) {
  return {memory.data() + (first ? 0 : memory.size() / 2), ring_bytes_of(memory)};
}

class ShmRail final : public Rail, public Spinner {
 public:
  ShmRail(Poller& poller, Descriptor socket, std::unique_ptr<Segment> memory, bool dialled)
      : poller_(poller),
        memory_(std::move(memory)),
        out_(ring_in(*memory_, dialled)),
        in_(ring_in(*memory_, !dialled)),
        bell_(poller, std::move(socket), Watch::Pace::kRare, [this](uint32_t) { on_bell(); }) {}

  Traits traits() const override { return {.lossless = true, .max_payload = kSmallMessage}; }
  std::string describe() const override { return "shared memory"; }

  void start(RailSink& sink) override {
    sink_ = &sink;
    poller_.add(*this);
  }

  // A reader that keeps up never lets the ring fill. Without a bound on one pass, the writer would then hold the
  // endpoint's lock for a whole message, against urgent posts, other links and its own reads. Small frames have a
  // further allowance, so that a failing rank's last notice leaves at once.
  bool ready(size_t payload) override {
    size_t bound = payload <= kMaxNoticeBytes ? 2 * out_.size() : out_.size();
    if (pushed_in_pass_ < bound && out_.has_room(payload)) return true;
    wanted_ = wanted_ ? std::min(*wanted_, payload) : payload;
    return false;
  }

  void push(const Header& header, const std::byte* payload) override {
    if (header.length > kSmallMessage) fail(Fault::kInternal, "a frame is too large for shared memory");
    out_.write(header, payload);
    pushed_in_pass_ += sizeof header + header.length;
    wake(out_.head().reader_asleep);
  }

  void flush() override {}

  void close() override {
    bell_.release();
    sink_ = nullptr;
  }

  // Takes one frame at most, so that what follows from it runs while its data is hot.
  bool spin() override {
    if (sink_ == nullptr) return false;
    pushed_in_pass_ = 0;
    bool room = has_wanted_room();
    if (room) {
      wanted_.reset();
      sink_->on_room();
    }
    return read_one() || room;
  }

  bool arm() override {
    if (sink_ == nullptr) return true;
    in_.head().reader_asleep.store(true);
    if (wanted_) out_.head().writer_asleep.store(true);
    return !in_.readable() && !has_wanted_room();
  }

  void disarm() override {
    in_.head().reader_asleep.store(false, std::memory_order_relaxed);
    out_.head().writer_asleep.store(false, std::memory_order_relaxed);
  }

 private:
  bool has_wanted_room() { return wanted_ && out_.has_room(*wanted_); }

  bool read_one() {
    if (!in_.readable()) return false;
    Header header = in_.header();
    if (header.length > kSmallMessage || header.has(kPlaced)) {
      sink_->on_broken("its shared memory is damaged");
      return true;
    }
    sink_->on_frame(header, in_.payload_of(header));
    in_.release(header.length);
    wake(in_.head().writer_asleep);
    return true;
  }

  // There is no fence between the store that the peer waits for and this load; Poller::arm allows for that.
  void wake(std::atomic<bool>& asleep) {
    std::atomic_signal_fence(std::memory_order_seq_cst);
    if (asleep.load(std::memory_order_relaxed) && asleep.exchange(false) && bell_) {
      send(bell_.get(), "", 1, MSG_DONTWAIT | MSG_NOSIGNAL);
    }
  }

  void on_bell() {
    std::array<char, 64> rings{};
    ssize_t got = recv(bell_.get(), rings.data(), rings.size(), MSG_DONTWAIT);
    if (got > 0 || (got < 0 && (errno == EAGAIN || errno == EINTR))) return;
    while (sink_ != nullptr && read_one()) {
    }
    if (sink_ != nullptr) sink_->on_broken("its process has ended");
  }

  Poller& poller_;
  std::unique_ptr<Segment> memory_;
  size_t pushed_in_pass_ = 0;  // bytes, since the latest spin
  Ring out_;
  Ring in_;
  Watch bell_;
  RailSink* sink_ = nullptr;
  std::optional<size_t> wanted_;  // the payload that last found no room
};

}  // namespace

Descriptor create_memory(size_t peers_so_far) {
  return Segment::create(2 * (sizeof(RingHead) + ring_bytes_for(peers_so_far)));
}

std::unique_ptr<Segment> map_memory(const Descriptor& memory) {
  auto segment = std::make_unique<Segment>(memory);
  uint32_t ring = ring_bytes_of(*segment);
  if (segment->size() != 2 * (sizeof(RingHead) + ring) || !std::has_single_bit(ring) || ring < 2 * kSmallMessage) {
    fail(Fault::kSystem, "the peer's shared memory has the wrong size, {} bytes", segment->size());
  }
  return segment;
}

std::unique_ptr<Rail> make_rail(Poller& poller, Descriptor socket, std::unique_ptr<Segment> memory, bool dialled) {
  return std::make_unique<ShmRail>(poller, std::move(socket), std::move(memory), dialled);
}

}  // namespace sennit::net::shm
