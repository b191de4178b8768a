// All-to-all: a block holds the same piece of every pair's data. In place, a piece is first copied out of the way.
//
// In the uneven form a pair knows only its own count. It sends full pieces and then a short one, empty if need be, so
// two different counts always differ in the size of a message that both sides expect.
#include "base/error.h"
#include "collectives/algorithms/phases.h"

namespace sennit::algorithms {
namespace {

Exchange exchange_with(const Shape& shape, int peer) {
  if (!shape.exchanges.empty()) return shape.exchanges[peer];
  return {peer * shape.count, shape.count, peer * shape.count, shape.count};
}

bool has_piece(const Builder& build, uint64_t count) {
  return build.block() * build.plan().stride <= count * build.element_bytes();
}

Extent piece_from(const Builder& build, uint64_t offset, uint64_t count) {
  Extent piece = build.piece_of(count);
  return {offset * build.element_bytes() + piece.offset, piece.bytes};
}

Data outgoing(const Builder& build, const Exchange& exchange) {
  return input_at(piece_from(build, exchange.send_offset, exchange.send_count));
}

Data incoming(const Builder& build, const Exchange& exchange) {
  return output_at(piece_from(build, exchange.receive_offset, exchange.receive_count));
}

void trade_in_place(Builder& build) {
  for (int distance = 1; distance < build.size(); ++distance) {
    int peer = build.everyone().neighbour(distance);
    Exchange exchange = exchange_with(build.shape(), peer);
    Data piece = outgoing(build, exchange);
    Data saved = build.copy(piece, build.scratch(piece.bytes));
    if (has_piece(build, exchange.send_count)) build.send(peer, kOutwardTag, saved);
    if (has_piece(build, exchange.receive_count)) {
      build.receive(peer, kOutwardTag, incoming(build, exchange).after(saved.ready));
    }
  }
}

void trade_apart(Builder& build) {
  for (int distance = 1; distance < build.size(); ++distance) {
    int peer = build.everyone().neighbour(distance);
    Exchange exchange = exchange_with(build.shape(), peer);
    if (has_piece(build, exchange.send_count)) build.send(peer, kOutwardTag, outgoing(build, exchange));
  }
  for (int distance = 1; distance < build.size(); ++distance) {
    int peer = build.everyone().neighbour(-distance);
    Exchange exchange = exchange_with(build.shape(), peer);
    if (has_piece(build, exchange.receive_count)) build.receive(peer, kOutwardTag, incoming(build, exchange));
  }
}

}  // namespace

void all_to_all(Builder& build) {
  Exchange own = exchange_with(build.shape(), build.rank());
  if (own.send_count != own.receive_count) {
    fail(Fault::kInvalidArgument, "rank {} sends itself {} elements but expects {}; make the two counts equal",
         build.rank(), own.send_count, own.receive_count);
  }
  build.keep_empty_messages(true);
  if (build.shape().in_place) {
    trade_in_place(build);
  } else {
    trade_apart(build);
    build.copy(outgoing(build, own), incoming(build, own));
  }
}

}  // namespace sennit::algorithms
