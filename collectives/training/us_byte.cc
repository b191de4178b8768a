#include "collectives/training/us_byte.h"

#include <algorithm>
#include <numeric>
#include <queue>

#include "collectives/training/simulator.h"

namespace sennit::training {
namespace {

template <class T>
using LowestFirst = std::priority_queue<T, std::vector<T>, std::greater<>>;

// `order` with `bundle` just ahead of `other`; unchanged if it is ahead already.
std::vector<int> moved_ahead(std::vector<int> order, int bundle, int other) {
  auto from = std::ranges::find(order, bundle);
  auto to = std::ranges::find(order, other);
  if (to < from) std::rotate(to, from, from + 1);
  return order;
}

}  // namespace

std::vector<int> UsByte::forward_order() const {
  std::vector<int> order(fusion_.size());
  std::iota(order.begin(), order.end(), 0);
  return order;
}

Schedule UsByte::schedule(const std::vector<int>& order) const { return complete(during_backward(order)); }

std::vector<UsByte::Piece> UsByte::during_backward(const std::vector<int>& order) const {
  const Cost cost = reduction();
  std::vector<int> rank(order.size());
  for (int position = 0; position < std::ssize(order); ++position) rank[order[position]] = position;

  std::vector<Piece> pieces;
  std::vector<Bytes> left(order.size());
  LowestFirst<int> waiting;  // ranks
  Time now = 0;
  for (int next : fusion_.by_readiness) {
    const Time until = fusion_.bundles[next].ready;
    while (now < until && !waiting.empty()) {
      int bundle = order[waiting.top()];
      if (pieces.empty() || pieces.back().bundle != bundle) pieces.push_back({.bundle = bundle, .start = now});
      Piece& piece = pieces.back();
      Bytes available = left[bundle] + piece.bytes;
      Bytes enough = cost.moved_in(until - piece.start - cost.start, available);
      // If that falls short by a fraction of a granule, the next turn adds one.
      piece.bytes = std::min(available, round_up(std::max(enough, piece.bytes + 1), problem_.granule));
      left[bundle] = available - piece.bytes;
      now = piece.start + cost.of(piece.bytes);
      if (left[bundle] == 0) waiting.pop();
    }
    now = std::max(now, until);
    left[next] = fusion_.bundles[next].bytes;
    waiting.push(rank[next]);
  }
  return pieces;
}

Schedule UsByte::complete(const std::vector<Piece>& pieces) const {
  Builder builder(problem_, fusion_);
  LowestFirst<std::pair<int, int>> scattered;  // bundle and block
  auto reduce = [&](int bundle, Bytes bytes, Method method) {
    int block = builder.cut(bundle, bytes);
    builder.reduce(block, method);
    if (method == Method::kHalves) scattered.emplace(bundle, block);
  };
  auto gather_while = [&](const auto& wanted) {
    for (; !scattered.empty() && wanted(builder.block(scattered.top().second)); scattered.pop()) {
      builder.gather(scattered.top().second);
    }
  };
  // An all-gather goes if most of it fits. Stricter would waste the link, and laxer would hold up reductions.
  auto fill_until = [&](Time until) {
    gather_while(
        [&](const Block& block) { return builder.now() + problem_.link.gather().of(block.bytes) / 2 < until; });
  };

  for (const Piece& piece : pieces) {
    fill_until(piece.start);
    reduce(piece.bundle, piece.bytes, method_);
  }
  fill_until(fusion_.backward);
  for (int bundle = 0; bundle < fusion_.size(); ++bundle) {
    if (!problem_.needs_norms) gather_while([&](const Block& block) { return block.bundle <= bundle; });
    if (builder.uncut(bundle) > 0)
      reduce(bundle, builder.uncut(bundle), problem_.needs_norms ? method_ : Method::kWhole);
  }
  gather_while([](const Block&) { return true; });
  return std::move(builder).finish();
}

std::vector<int> UsByte::search(int most_trials) const {
  std::vector<int> order = forward_order();
  std::vector<Piece> pieces = during_backward(order);
  Time step = simulate(problem_, fusion_, complete(pieces)).step;
  for (int bundle = fusion_.size() - 1; bundle >= 1 && most_trials > 0; --bundle) {
    auto piece = std::ranges::find(pieces, bundle, &Piece::bundle);
    if (piece == pieces.end()) continue;
    const Time end = piece->start + reduction().of(fusion_.bundles[bundle].bytes);
    int rival = 0;
    while (rival < bundle && fusion_.bundles[rival].ready >= end) ++rival;
    if (rival == bundle) continue;

    --most_trials;
    std::vector<int> tried = moved_ahead(order, bundle, rival);
    std::vector<Piece> tried_pieces = during_backward(tried);
    if (Time tried_step = simulate(problem_, fusion_, complete(tried_pieces)).step; tried_step < step) {
      order = std::move(tried);
      pieces = std::move(tried_pieces);
      step = tried_step;
      bundle = rival;
    }
  }
  return order;
}

}  // namespace sennit::training
