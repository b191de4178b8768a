#pragma once

#include <array>
#include <atomic>
#include <cstring>
#include <tuple>

#include "net/frame.h"
#include "net/shm/copier.h"

// One direction of a shared-memory rail. Headers go through a ring of cells, which hold small payloads too, so that
// the reader watches the very cache line that brings the message. Larger payloads go through a ring of bytes, each in
// one piece, where the reader can reduce them without a copy. Both ends work out every position for themselves, so
// nothing that the peer writes can send the other outside the segment.
namespace sennit::net::shm {

inline constexpr uint32_t kCells = 128;

struct alignas(256) Cell {
  Header header;  // its `number` is stored last, and is the cell's position counted from 1
  std::array<std::byte, 256 - sizeof(Header)> payload;
};

struct Position {
  uint32_t cell = 0;
  uint32_t byte = 0;
};

// The ring of bytes follows. All zero is the empty state.
struct alignas(4096) RingHead {
  alignas(128) std::atomic<Position> taken;
  alignas(128) std::atomic<bool> reader_asleep;
  alignas(128) std::atomic<bool> writer_asleep;  // and waiting for room
  std::array<Cell, kCells> cells;
};
static_assert(std::atomic<Position>::is_always_lock_free);

class Ring {
 public:
  // `bytes` is a power of two, and at least twice the largest payload.
  Ring(std::byte* memory, uint32_t bytes)
      : head_(reinterpret_cast<RingHead*>(memory)), bytes_(memory + sizeof(RingHead)), size_(bytes) {}

  RingHead& head() const { return *head_; }
  size_t size() const { return size_; }
  static bool inline_payload(size_t length) { return length <= sizeof(Cell::payload); }

  bool has_room(size_t length) {
    if (fits(length)) return true;
    taken_ = head_->taken.load(std::memory_order_acquire);
    return fits(length);
  }

  void write(const Header& header, const std::byte* payload) {
    Header& shared = cell().header;
    if (header.length > 0) copier_.copy(payload_of(header), payload, header.length);
    constexpr size_t kMiddle = offsetof(Header, ack);
    std::memcpy(static_cast<void*>(&shared), &header, offsetof(Header, number));
    std::memcpy(&shared.ack, reinterpret_cast<const std::byte*>(&header) + kMiddle, kTail - kMiddle);
    if (!is_tiny(header)) std::tie(shared.offset, shared.total) = std::tie(header.offset, header.total);
    next_ = after(header.length);
    std::atomic_ref(shared.number).store(next_.cell, std::memory_order_release);
  }

  bool readable() const {
    // Fetching the payload's first line along with the header's saves a second wait for the other core.
    __builtin_prefetch(cell().payload.data());
    return std::atomic_ref(cell().header.number).load(std::memory_order_acquire) == next_.cell + 1;
  }
  Header header() const {
    Header header = cell().header;
    if (is_tiny(header)) std::tie(header.offset, header.total) = std::pair(0, header.length);
    return header;
  }
  std::byte* payload_of(const Header& header) const {
    size_t length = header.length;
    if (is_tiny(header)) return reinterpret_cast<std::byte*>(&cell()) + kTail;
    return inline_payload(length) ? cell().payload.data() : bytes_ + (start_of(length) & (size_ - 1));
  }
  void release(size_t length) {
    Position next = after(length);
    head_->taken.store(next, std::memory_order_release);
    next_ = next;
  }

 private:
  // A whole message needs no offset and total, so the smallest ride in their place, in the header's own cache line.
  static constexpr size_t kTail = offsetof(Header, offset);
  static bool is_tiny(const Header& header) { return header.has(kEager) && header.length <= sizeof header - kTail; }

  Cell& cell() const { return head_->cells[next_.cell % kCells]; }

  uint32_t start_of(size_t length) const {
    uint32_t left = size_ - (next_.byte & (size_ - 1));
    return length <= left ? next_.byte : next_.byte + left;
  }

  Position after(size_t length) const {
    if (inline_payload(length)) return {next_.cell + 1, next_.byte};
    return {next_.cell + 1, start_of(length) + ((static_cast<uint32_t>(length) + 127) & ~127U)};
  }

  bool fits(size_t length) const {
    Position end = after(length);
    return end.cell - taken_.cell <= kCells && end.byte - taken_.byte <= size_;
  }

  RingHead* head_;
  std::byte* bytes_;
  uint32_t size_;
  Position next_;
  Position taken_;  // as the writer last saw it
  Copier copier_;
};

}  // namespace sennit::net::shm
