#include "net/shm/copier.h"

#ifdef __x86_64__
#include <emmintrin.h>
#endif

#include <algorithm>

#include "base/clock.h"

namespace sennit::net::shm {
namespace {

constexpr size_t kLine = 64;
// The reader then has to go to memory, so streaming must save the writer a good part of its time.
constexpr double kStreamingShare = 0.75;
// One copy may have been interrupted.
constexpr int kDoubtsToSwitch = 3;

Stores other_than(Stores stores) { return stores == Stores::kCached ? Stores::kStreaming : Stores::kCached; }

// A large payload mostly comes from main memory, where several places read side by side arrive sooner than one.
template <size_t kPlaces, class CopyLine>
void copy_lines(std::byte* to, const std::byte* from, size_t length, CopyLine copy_line) {
  size_t part = length / (kPlaces * kLine) * kLine;
  for (size_t at = 0; at < part; at += kLine) {
    for (size_t place = 0; place < kPlaces; ++place) copy_line(to + place * part + at, from + place * part + at);
  }
  std::memcpy(to + kPlaces * part, from + kPlaces * part, length - kPlaces * part);
}

#ifdef __x86_64__
void stream_line(std::byte* to, const std::byte* from) {
  constexpr size_t kAhead = 512;
  __builtin_prefetch(from + kAhead);
#pragma GCC unroll 4
  for (size_t at = 0; at < kLine; at += sizeof(__m128i)) {
    _mm_stream_si128(reinterpret_cast<__m128i*>(to + at), _mm_loadu_si128(reinterpret_cast<const __m128i*>(from + at)));
  }
}
#endif

}  // namespace

void copy_by([[maybe_unused]] Stores stores, std::byte* to, const std::byte* from, size_t length) {
#ifdef __x86_64__
  if (stores == Stores::kStreaming) {
    copy_lines<2>(to, from, length, stream_line);  // on AMD's Zen 3, four places take five times as long
    _mm_sfence();
    return;
  }
#endif
  copy_lines<4>(to, from, length, [](std::byte* line, const std::byte* source) { std::memcpy(line, source, kLine); });
}

Stores StoreChoice::next() const { return copies_ % kPeriod == kPeriod - 1 ? other_than(in_use_) : in_use_; }

void StoreChoice::record(double cost) {
  if (++copies_ % kPeriod != 0) {
    usual_cost_ = cost;
    return;
  }
  bool lost = in_use_ == Stores::kCached ? cost < kStreamingShare * usual_cost_ : usual_cost_ > kStreamingShare * cost;
  doubts_ = lost ? doubts_ + 1 : std::max(doubts_ - 1, 0);
  if (doubts_ == kDoubtsToSwitch) {
    in_use_ = other_than(in_use_);
    doubts_ = 0;
  }
}

void Copier::copy_large(std::byte* to, const std::byte* from, size_t length) {
  bool timed = choice_.times_next();
  Time start = timed ? Clock::now() : Time{};
  copy_by(choice_.next(), to, from, length);
  choice_.record(timed ? to_seconds(Clock::now() - start) / static_cast<double>(length) : 0);
}

}  // namespace sennit::net::shm
