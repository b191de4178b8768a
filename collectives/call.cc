#include "collectives/call.h"

#include <algorithm>
#include <vector>

#include "base/error.h"

namespace sennit {
namespace {

constexpr uint64_t kMostBytes = uint64_t{1} << 56;

uint64_t bytes_of(const Shape& shape, uint64_t count, uint64_t times = 1) {
  if (count > kMostBytes / size_of(shape.type) / times) {
    fail(Fault::kInvalidArgument, "{}: a count or offset of {} elements is more than any buffer holds",
         name_of(shape.collective), count);
  }
  return count * size_of(shape.type) * times;
}

// A buffer that has a part for every rank.
struct Parts {
  uint64_t whole = 0;
  uint64_t mine = 0;
  int64_t my_offset = 0;
};

Parts parts_of(const Shape& shape, int rank, int size) {
  if (shape.shares.empty()) {
    uint64_t share = bytes_of(shape, shape.count);
    return {bytes_of(shape, shape.count, size), share, static_cast<int64_t>(share * rank)};
  }
  if (shape.shares.size() != static_cast<size_t>(size)) {
    fail(Fault::kInvalidArgument, "{} shares were given for {} ranks", shape.shares.size(), size);
  }
  Parts parts;
  uint64_t elements = 0;
  for (int owner = 0; owner < size; ++owner) {
    uint64_t share = bytes_of(shape, shape.shares[owner]);
    if (owner == rank) parts = {0, share, static_cast<int64_t>(parts.whole)};
    elements += shape.shares[owner];
    parts.whole = bytes_of(shape, elements);
  }
  return parts;
}

Extents exchange_extents(const Shape& shape, int rank) {
  const Exchange& own = shape.exchanges.at(rank);
  if (own.send_count != own.receive_count) {
    fail(Fault::kInvalidArgument, "all-to-all: rank {} sends itself {} elements but expects {}", rank, own.send_count,
         own.receive_count);
  }
  auto end_of = [&](uint64_t offset, uint64_t count) {
    return count > 0 ? bytes_of(shape, offset) + bytes_of(shape, count) : 0;
  };
  Extents extents;
  for (const Exchange& exchange : shape.exchanges) {
    extents.input = std::max(extents.input, end_of(exchange.send_offset, exchange.send_count));
    extents.output = std::max(extents.output, end_of(exchange.receive_offset, exchange.receive_count));
  }
  return extents;
}

[[noreturn]] void fail_overlap(const Call& call) {
  fail(Fault::kInvalidArgument, "{}: the buffers overlap, but not as an in-place call has them",
       name_of(call.shape.collective));
}

// The pieces of an uneven all-to-all may lie anywhere, as long as nothing else uses what is received into.
bool check_exchanges(const Call& call) {
  const std::vector<Exchange>& exchanges = call.shape.exchanges;
  bool in_place = call.input == call.output && std::ranges::all_of(exchanges, [](const Exchange& e) {
                    return e.send_count == e.receive_count && (e.send_count == 0 || e.send_offset == e.receive_offset);
                  });
  struct Piece {
    uintptr_t begin, end;
    bool written;
  };
  std::vector<Piece> pieces;
  auto add = [&](const void* base, uint64_t offset, uint64_t count, bool written) {
    uintptr_t begin = reinterpret_cast<uintptr_t>(base) + offset * size_of(call.shape.type);
    if (count > 0) pieces.push_back({begin, begin + count * size_of(call.shape.type), written});
  };
  for (const Exchange& exchange : exchanges) {
    add(call.output, exchange.receive_offset, exchange.receive_count, true);
    if (!in_place) add(call.input, exchange.send_offset, exchange.send_count, false);
  }
  std::ranges::sort(pieces, {}, &Piece::begin);
  uintptr_t used_until = 0;
  uintptr_t written_until = 0;
  for (const Piece& piece : pieces) {
    if (piece.begin < (piece.written ? used_until : written_until)) fail_overlap(call);
    used_until = std::max(used_until, piece.end);
    if (piece.written) written_until = piece.end;
  }
  return in_place;
}

}  // namespace

Extents extents_of(const Shape& shape, int rank, int size) {
  if (shape.root < 0 || shape.root >= size) {
    fail(Fault::kInvalidArgument, "{}: {} {} is not in this group; use 0 to {}", name_of(shape.collective),
         is_point_to_point(shape.collective) ? "peer" : "root", shape.root, size - 1);
  }
  if (is_bitwise(shape.op) && is_float(shape.type)) {
    fail(Fault::kInvalidArgument, "{}: a bitwise {} needs an integer type, not {}", name_of(shape.collective),
         name_of(shape.op), name_of(shape.type));
  }
  uint64_t bytes = bytes_of(shape, shape.count);
  bool is_root = rank == shape.root;
  switch (shape.collective) {
    case Collective::kAllReduce: return {bytes, bytes, 0};
    case Collective::kBroadcast: return {is_root ? bytes : 0, bytes, 0};
    case Collective::kReduce: return {bytes, is_root ? bytes : 0, 0};
    case Collective::kSend: return {bytes, 0, 0};
    case Collective::kReceive: return {0, bytes, 0};
    case Collective::kBarrier: return {};
    default: break;
  }
  if (!shape.exchanges.empty()) return exchange_extents(shape, rank);
  Parts parts = parts_of(shape, rank, size);
  switch (shape.collective) {
    case Collective::kReduceScatter: return {parts.whole, parts.mine, parts.my_offset};
    case Collective::kAllGather: return {parts.mine, parts.whole, -parts.my_offset};
    case Collective::kScatter: return {is_root ? parts.whole : 0, parts.mine, parts.my_offset};
    case Collective::kGather: return {parts.mine, is_root ? parts.whole : 0, -parts.my_offset};
    default: return {parts.whole, parts.whole, 0};
  }
}

bool check_buffers(const Call& call, const Extents& extents) {
  bool lacks_input = extents.input > 0 && call.input == nullptr;
  if (lacks_input || (extents.output > 0 && call.output == nullptr)) {
    fail(Fault::kInvalidArgument, "{}: the {} is NULL, but must hold {} bytes", name_of(call.shape.collective),
         lacks_input ? "input" : "output", lacks_input ? extents.input : extents.output);
  }
  if (!call.shape.exchanges.empty()) return check_exchanges(call);
  auto input = reinterpret_cast<uintptr_t>(call.input);
  auto output = reinterpret_cast<uintptr_t>(call.output);
  if (extents.input == 0 || extents.output == 0) return false;
  if (input + extents.input <= output || output + extents.output <= input) return false;
  if (static_cast<int64_t>(output - input) != extents.output_shift) fail_overlap(call);
  return true;
}

}  // namespace sennit
