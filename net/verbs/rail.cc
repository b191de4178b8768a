#include "net/verbs/rail.h"

#include <arpa/inet.h>

#include <bit>
#include <cstring>

#include "base/log.h"

namespace sennit::net::verbs {
namespace {

constexpr uint32_t kUnit = sizeof(Header);
constexpr uint32_t kLargestPacket = 4096;

// The immediate word holds two positions of this many bits, and a count of receives.
constexpr int kPositionBits = 12;
constexpr uint32_t kPositionMask = (1U << kPositionBits) - 1;
static_assert(Fabric::kLargeRing / kUnit <= kPositionMask);

// Frames may use this many of the peer's receives. The rest are for writes that only give credit.
constexpr uint8_t kReceivesForFrames = 80;
constexpr uint32_t kReceives = 96;
constexpr uint8_t kReceivesPerRenewal = 8;
constexpr uint8_t kReceivesPerCredit = 24;
static_assert(kReceives + SendQueue::kDepth <= kMostRequests);

// The count of receives is always even, which leaves its lowest bit for the end of set-up.
constexpr uint32_t kConfirms = 1U << 2 * kPositionBits;
static_assert(kReceivesPerRenewal % 2 == 0);

// One frame takes at most: what was gathered before it, its payload, and its own units around the ring's end.
constexpr uint8_t kWritesPerFrame = 5;

// Enough to fill 400 Gbit/s over a round trip of 20 us. An urgent frame waits behind this, and one frame.
constexpr uint64_t kMostBytesInFlight = uint64_t{1} << 20;

uint32_t units_for(size_t bytes) { return static_cast<uint32_t>((bytes + kUnit - 1) / kUnit); }

}  // namespace

VerbsRail::VerbsRail(Fabric& fabric, int port, int peer_port, const Path& path, Verdict verdict)
    : fabric_(fabric),
      traits_{.lossless = false, .max_payload = kMaxPlacedPayload, .port = port, .peer_port = peer_port},
      description_(text("verbs ({} to {})", fabric.port(port).facts().name(),
                        path.global ? net::describe(path.destination) : text("LID {}", path.destination_lid))),
      verdict_(std::move(verdict)),
      own_ring_bytes_(fabric.next_ring_bytes()),
      memory_(fabric.port(port), size_t{2} * own_ring_bytes_),
      seat_(fabric.queue_with_seat(port), *this),
      pair_(std::make_shared<QueuePair>(fabric.port(port), seat_.queue(), SendQueue::kDepth, kReceives,
                                        path.partition_index)),
      sends_(seat_) {
  if (int code = post_receives(kReceives)) fabric.port(port).fail_to("post receives", code);
  fabric_.on_rail_made(own_ring_bytes_);
}

VerbsRail::~VerbsRail() { fabric_.on_rail_gone(own_ring_bytes_); }

std::string VerbsRail::device() const { return "verbs " + fabric_.port(traits_.port).facts().name(); }

RailAddress VerbsRail::address() const {
  return {pair_->address(), reinterpret_cast<uintptr_t>(memory_.data()), memory_.keys().remote, own_ring_bytes_};
}

void VerbsRail::aim_at(const RailAddress& theirs) {
  if (!std::has_single_bit(theirs.ring_bytes) || theirs.ring_bytes < kLargestPacket) fail_protocol("a ring's size");
  theirs_ = theirs;
  units_ = std::min(own_ring_bytes_, theirs.ring_bytes) / kUnit;
}

void VerbsRail::call() {
  if (!pair_ || !has_requests_to_spare()) return;
  write_to_ring(0, std::exchange(called_, true) ? 0 : kLargestPacket);
  flush();
}

void VerbsRail::close() {
  sink_ = nullptr;
  seat_.reset();
  pair_.reset();
}

// Soft-RoCE destroys a queue pair only once its packets have left, and on a dead link each waits 3 s for an address.
void VerbsRail::abandon() {
  std::shared_ptr<QueuePair> pair = pair_;
  close();
  if (!pair || !pair->stop()) return;
  try {
    fabric_.errands(traits_.port).run([pair = std::move(pair)]() mutable { pair.reset(); }, [](const auto&) {});
  } catch (const std::exception& error) {
    log(LogLevel::kDebug, "a queue pair was destroyed in place: {}", error.what());
  }
}

bool VerbsRail::has_requests_to_spare() const {
  auto outstanding = static_cast<uint8_t>(receives_used_ - receives_renewed_by_peer_);
  return outstanding + kWritesPerFrame <= kReceivesForFrames && sends_.has_room(kWritesPerFrame);
}

bool VerbsRail::ready(size_t payload) {
  bool free = unwritten_.empty() && has_room() && has_requests_to_spare() &&
              (payload <= kSmallPinnedMessage || sends_.bytes_in_flight() < kMostBytesInFlight);
  refused_ |= !free;
  return free;
}

void VerbsRail::push(const Header& header, const std::byte* payload) {
  std::span<const std::byte> head = std::as_bytes(std::span(&header, 1));
  append(head);
  unwritten_ = {payload, header.bytes_following()};
  unwritten_frame_ = header.number;
  append(unwritten_);
}

void VerbsRail::place(const Header& header, const std::byte* payload, const Placement& placement) {
  // Earlier frames need not wait for this payload. It is never inline, since the CPU may be unable to read it.
  write_gathered();
  sends_.add({payload, header.length, placement, std::nullopt}, 0);
  push(header, nullptr);
}

// Takes as much as the ring has room for.
void VerbsRail::append(std::span<const std::byte>& bytes) {
  while (!bytes.empty() && has_room()) {
    uint32_t place = written_ & (units_ - 1);
    size_t length = std::min(bytes.size(), size_t{std::min(units_ - place, units_ - (written_ - freed_))} * kUnit);
    std::memcpy(memory_.data() + own_ring_bytes_ + size_t{place} * kUnit, bytes.data(), length);
    bytes = bytes.subspan(length);
    written_ += units_for(length);
    if ((written_ & (units_ - 1)) == 0) write_gathered();
  }
}

void VerbsRail::write_gathered() {
  uint32_t first = std::exchange(sent_, written_);
  if (first != written_) write_to_ring(first & (units_ - 1), (written_ - first) * kUnit);
}

void VerbsRail::write_to_ring(uint32_t first_unit, uint32_t bytes, uint32_t flags) {
  read_as_told_ = read_;
  receives_renewed_as_told_ = receives_renewed_;
  ++receives_used_;
  uint32_t word = (sent_ & kPositionMask) | (read_ & kPositionMask) << kPositionBits |
                  uint32_t{receives_renewed_} << 2 * kPositionBits | flags;
  size_t offset = size_t{first_unit} * kUnit;
  Placement placement{theirs_.ring + offset, theirs_.ring_key, memory_.keys().local};
  // A call's bytes mean nothing. They come from the ring, since frames may fill the outgoing half before it has left.
  const std::byte* source = memory_.data() + (sink_ != nullptr ? own_ring_bytes_ : 0) + offset;
  sends_.add({source, bytes, placement, word}, pair_->inline_bytes());
}

bool VerbsRail::owes_credit() const {
  return read_ - read_as_told_ >= units_ / 4 ||
         static_cast<uint8_t>(receives_renewed_ - receives_renewed_as_told_) >= kReceivesPerCredit;
}

void VerbsRail::flush() {
  write_gathered();
  if (owes_credit() && sends_.has_room(1)) write_to_ring(0, 0);
  // No completion need follow a refusal for which only the batch was to blame.
  bool was_full = !sends_.has_room(kWritesPerFrame);
  if (int code = sends_.post(pair_->get())) return on_failure(text("cannot post a write: {}", describe_errno(code)));
  if (was_full && sends_.has_room(kWritesPerFrame) && sink_ != nullptr) sink_->on_room();
}

int VerbsRail::post_receives(uint32_t count) {
  std::array<ibv_recv_wr, kReceives> requests;
  for (uint32_t i = 0; i < count; ++i) {
    requests[i] = {seat_.request_id(0), i + 1 < count ? &requests[i + 1] : nullptr, nullptr, 0};
  }
  ibv_recv_wr* refused = nullptr;
  return ibv_post_recv(pair_->get(), requests.data(), &refused);
}

// False if the rail has failed.
bool VerbsRail::take_immediate(uint32_t word) {
  arrived_ += (word - arrived_) & kPositionMask;
  freed_ += ((word >> kPositionBits) - freed_) & kPositionMask;
  receives_renewed_by_peer_ = static_cast<uint8_t>(word >> 2 * kPositionBits);
  if (arrived_ - read_ > units_ || sent_ - freed_ > units_ || (sink_ == nullptr && arrived_ != 0)) {
    on_failure("the peer's count of its ring is damaged");
    return false;
  }
  if (static_cast<uint8_t>(++receives_taken_ - receives_renewed_) < kReceivesPerRenewal) return true;
  receives_renewed_ = receives_taken_;
  int code = post_receives(kReceivesPerRenewal);
  if (code != 0) on_failure(text("cannot post receives: {}", describe_errno(code)));
  return code == 0;
}

void VerbsRail::read_frames() {
  while (sink_ != nullptr && read_ != arrived_) {
    uint32_t place = read_ & (units_ - 1);
    const std::byte* next = memory_.data() + size_t{place} * kUnit;
    size_t present = size_t{std::min(units_ - place, arrived_ - read_)} * kUnit;
    if (payload_left_ > 0) {
      size_t length = std::min(present, payload_left_);
      std::memcpy(sink_->landing() + payload_done_, next, length);
      read_ += units_for(length);
      payload_done_ += length;
      payload_left_ -= length;
      if (payload_left_ == 0) sink_->end_frame();
      continue;
    }
    Header header;
    std::memcpy(&header, next, sizeof header);
    // The link would free the payload.
    if (!unwritten_.empty() && static_cast<int32_t>(header.ack - unwritten_frame_) >= 0) {
      return on_failure("the peer acknowledged a frame that has not left");
    }
    size_t following = header.bytes_following();
    if (following <= present - kUnit) {
      sink_->on_frame(header, next + kUnit);
      read_ += 1 + units_for(following);
    } else {
      sink_->begin_frame(header);
      ++read_;
      payload_done_ = 0;
      payload_left_ = following;
    }
  }
}

// Call, answer, confirmation. An end that took up the rail on hearing a call would send frames into a path that works
// one way only. The confirmation goes before the caller's first frame, so the peer has a link for that.
void VerbsRail::shake_hands(bool confirmed) {
  if (called_) {
    write_to_ring(0, 0, kConfirms);
  } else if (!confirmed && sends_.has_room(1)) {
    // Each answer makes the caller's NIC report the loss of an earlier one.
    write_to_ring(0, std::exchange(answered_, true) ? 0 : kLargestPacket);
  }
  if (int code = sends_.post(pair_->get())) return on_failure(text("cannot post a write: {}", describe_errno(code)));
  if (called_ || confirmed) std::exchange(verdict_, nullptr)(std::nullopt);
}

void VerbsRail::on_completion(const ibv_wc& completion, uint32_t note) {
  if ((completion.opcode & IBV_WC_RECV) == 0) {
    sends_.on_completion(note);
  } else if (uint32_t word = ntohl(completion.imm_data); !take_immediate(word & ~kConfirms)) {
    return;
  } else if (sink_ == nullptr) {
    return shake_hands((word & kConfirms) != 0);
  }
  read_frames();
  if (sink_ == nullptr) return;
  if (!unwritten_.empty() && has_requests_to_spare()) append(unwritten_);
  if (std::exchange(refused_, false)) sink_->on_room();
  flush();
}

void VerbsRail::on_failure(const std::string& reason) {
  RailSink* sink = sink_;
  abandon();
  if (sink != nullptr) return sink->on_broken(reason);
  if (verdict_) std::exchange(verdict_, nullptr)(reason);
}

}  // namespace sennit::net::verbs
