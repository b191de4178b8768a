#pragma once

#include <array>
#include <atomic>
#include <optional>
#include <span>

#include "base/descriptor.h"
#include "net/sharing/agreement.h"
#include "net/shm/segment.h"

namespace sennit::net::sharing {

// What a process says of itself, several times a second.
struct Poster {
  Time written;
  Verdict verdict;
  Rhythm rhythm;
  Declared declared;
  uint64_t bytes_sent = 0;
  uint64_t basis = 0;
};

// One endpoint's use of one NIC, which it keeps up frame by frame.
struct alignas(64) Slot {
  // A claim ends by itself this long after the latest sign of progress.
  static constexpr Duration kLease = std::chrono::milliseconds(100);

  // Whether it has bytes on their way, or had within `afterglow`. A time that no lease could reach is nonsense.
  bool claims(Time now, Duration afterglow = {}) const {
    Time until = claimed_until.load(std::memory_order_relaxed);
    return until > now - afterglow && until < now + 2 * kLease;
  }

  std::atomic<uint64_t> nic{0};  // 0: the slot is free
  std::atomic<uint64_t> sent{0};
  std::atomic<Time> claimed_until{};
};

// A page that one process writes and its neighbours read. It has no name and its size is sealed, so it cannot be
// truncated, replaced or left behind. Nothing on it is a lock, a length or an index, so any bits are safe to read.
class Board {
 public:
  static constexpr size_t kSlots = 62;

  // A new one, for this process to write. Throws.
  Board();
  // Another's, from its handout. Throws if that is not a board.
  explicit Board(const Descriptor& handout);

  // A descriptor through which a new board can only be read.
  int handout() const { return handout_.get(); }

  void post(const Poster& poster);
  // Nothing if it is being written, or is nonsense.
  std::optional<Poster> poster() const;

  std::span<Slot, kSlots> slots() { return page().slots; }
  std::span<const Slot, kSlots> slots() const { return page().slots; }

 private:
  static constexpr size_t kWords = sizeof(Poster) / sizeof(uint64_t);

  // A change of this layout or of its meaning needs a new Introduction::kVersion.
  struct Page {
    std::array<std::atomic<uint64_t>, kWords> poster;
    std::atomic<uint64_t> checksum;
    std::array<Slot, kSlots> slots;
  };

  Page& page() const { return *reinterpret_cast<Page*>(memory_.data()); }

  Descriptor handout_;
  shm::Segment memory_;
};

}  // namespace sennit::net::sharing
