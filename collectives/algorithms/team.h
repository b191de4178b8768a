#pragma once

#include <algorithm>
#include <cstdint>
#include <span>

// Who takes part in a phase, and which bytes each of them owns.
namespace sennit::algorithms {

constexpr uint64_t kCacheLine = 64;

template <class Integer>
constexpr Integer divide_up(Integer value, Integer divisor) {
  return value / divisor + (value % divisor != 0 ? 1 : 0);
}

constexpr uint64_t round_up(uint64_t value, uint64_t unit) { return divide_up(value, unit) * unit; }

constexpr uint64_t levels_of(uint64_t members, uint64_t radix) {
  uint64_t levels = 0;
  for (; members > 1; members = divide_up(members, radix)) ++levels;
  return levels;
}

// Pieces are cut at cache lines once that leaves them nearly equal, and at elements below that.
constexpr uint64_t cutting_unit(uint64_t piece_bytes, uint64_t element_bytes) {
  return piece_bytes >= 16 * kCacheLine ? kCacheLine : element_bytes;
}

// The size of all but the last few of `pieces` nearly equal pieces.
constexpr uint64_t piece_size(uint64_t bytes, uint64_t pieces, uint64_t element_bytes) {
  uint64_t piece = divide_up(bytes, pieces);
  return round_up(piece, cutting_unit(piece, element_bytes));
}

struct Extent {
  uint64_t offset = 0;
  uint64_t bytes = 0;
};

// Piece `index` of `total` bytes. Those past the end are empty.
constexpr Extent piece_at(uint64_t total, uint64_t piece_bytes, uint64_t index) {
  uint64_t offset = std::min(index * piece_bytes, total);
  return {offset, std::min(piece_bytes, total - offset)};
}

// Ranks in an order. A member is a position in that order.
struct Team {
  int size = 1;
  int self = 0;
  std::span<const int> ranks;   // if empty, a member is its rank
  std::span<const int> starts;  // if given, member m is ranks[starts[m]]

  int rank(int member) const { return ranks.empty() ? member : ranks[starts.empty() ? member : starts[member]]; }
  // The member `distance` places after this one, for distances from -size up.
  int neighbour(int distance) const { return (self + distance + size) % size; }
};

// The part of a block that each member of a team owns.
class Parts {
 public:
  // Every member owns what is listed.
  explicit Parts(std::span<const Extent> listed)
      : listed_(listed), members_(static_cast<int>(listed.size())), owners_(members_) {}

  // `bytes` are divided among `owners` members, from `first_owner` on and round the end.
  Parts(uint64_t bytes, uint64_t element_bytes, int members, int owners, int first_owner = 0)
      : bytes_(bytes),
        piece_(piece_size(bytes, owners, element_bytes)),
        members_(members),
        owners_(owners),
        first_owner_(first_owner) {}

  // An owner's part may still be empty.
  bool is_owner(int member) const { return turn(member) < owners_; }

  Extent of(int member) const { return listed_.empty() ? piece_at(bytes_, piece_, turn(member)) : listed_[member]; }

  // The parts of members `begin` to `end` - 1, which must lie one after another.
  Extent of(int begin, int end) const {
    uint64_t offset = of(begin).offset;
    Extent last = of(end - 1);
    return {offset, last.offset + last.bytes - offset};
  }

 private:
  int turn(int member) const {
    return member >= first_owner_ ? member - first_owner_ : member - first_owner_ + members_;
  }

  std::span<const Extent> listed_;
  uint64_t bytes_ = 0;
  uint64_t piece_ = 0;
  int members_;
  int owners_;
  int first_owner_ = 0;
};

}  // namespace sennit::algorithms
