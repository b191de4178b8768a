#include "tests/contract/rig/buffer.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstring>

#include "tests/contract/rig/wait.h"

namespace contract {
namespace {

constexpr std::byte kScrubByte{0xc7};
constexpr int kMappingFlags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;

}  // namespace

void scrub(Bytes bytes) { std::memset(bytes.data(), static_cast<int>(kScrubByte), bytes.size()); }

bool scrubbed(Bytes bytes) {
  return bytes.empty() ||
         (bytes[0] == kScrubByte && std::memcmp(bytes.data(), bytes.data() + 1, bytes.size() - 1) == 0);
}

Buffer::Buffer(size_t size) {
  size_t total = size + 2 * kGuardBytes;
  void* address = mmap(nullptr, total, PROT_READ | PROT_WRITE, kMappingFlags, -1, 0);
  if (address == MAP_FAILED) abandon("cannot map " + std::to_string(total) + " bytes");
  mapping_ = {static_cast<std::byte*>(address), total};
  scrub(mapping_.first(kGuardBytes));
  scrub(mapping_.last(kGuardBytes));
}

Buffer::~Buffer() {
  unmap();
  munmap(mapping_.data(), mapping_.size());
}

void Buffer::unmap() {
  if (!std::exchange(mapped_, false)) return;
  if (!scrubbed(mapping_.first(kGuardBytes))) report("the bytes before a buffer were overwritten");
  if (!scrubbed(mapping_.last(kGuardBytes))) report("the bytes after a buffer were overwritten");
  if (mmap(mapping_.data(), mapping_.size(), PROT_NONE, kMappingFlags | MAP_FIXED, -1, 0) == MAP_FAILED) {
    abandon("cannot unmap a buffer");
  }
}

void Pattern::fill(Bytes bytes, size_t position) const {
  for (size_t done = 0; done < bytes.size();) {
    size_t phase = (position + done) % period_.size();
    size_t run = std::min(period_.size() - phase, bytes.size() - done);
    std::memcpy(&bytes[done], &period_[phase], run);
    done += run;
  }
}

void Pattern::expect(Bytes bytes, size_t position, const std::string& what) const {
  for (size_t done = 0; done < bytes.size();) {
    size_t phase = (position + done) % period_.size();
    Bytes run = bytes.subspan(done, std::min(period_.size() - phase, bytes.size() - done));
    if (std::memcmp(run.data(), &period_[phase], run.size()) != 0) {
      size_t good = std::mismatch(run.begin(), run.end(), &period_[phase]).first - run.begin();
      abandon(what + " is wrong from byte " + std::to_string(done + good) + " of " + std::to_string(bytes.size()));
    }
    done += run.size();
  }
}

uint64_t mix(uint64_t first, uint64_t second) {
  constexpr uint64_t kOdd = 0x9e3779b97f4a7c15;
  uint64_t bits = (first + 1) * kOdd ^ second;
  for (int round = 0; round < 3; ++round) bits = (bits ^ bits >> 31) * kOdd;
  return bits ^ bits >> 32;
}

const Pattern& noise() {
  static const Pattern kNoise = [] {
    std::vector<std::byte> period(65537);
    for (size_t i = 0; i < period.size(); ++i) period[i] = static_cast<std::byte>(mix(0, i));
    return Pattern(std::move(period));
  }();
  return kNoise;
}

}  // namespace contract
