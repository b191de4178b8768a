#include "net/sharing/board.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <bit>

#include "base/error.h"
#include "net/secrecy.h"

namespace sennit::net::sharing {
namespace {

constexpr size_t kBytes = 4096;

uint64_t checksum_of(std::span<const uint64_t> words) { return keyed_hash({}, std::as_bytes(words)); }

const Descriptor& of_a_boards_size(const Descriptor& file) {
  struct stat status {};
  if (fstat(file.get(), &status) != 0 || status.st_size != kBytes) fail(Fault::kMismatch, "it showed no board");
  return file;
}

}  // namespace

Board::Board() : handout_(shm::Segment::create(kBytes)), memory_(handout_) {
  static_assert(sizeof(Page) == kBytes && std::atomic<Time>::is_always_lock_free);
  // Without the mode, whoever gets the descriptor could open it again for writing.
  std::string path = text("/proc/thread-self/fd/{}", handout_.get());
  if (fchmod(handout_.get(), S_IRUSR) != 0) fail_system("protect shared memory");
  Descriptor for_reading = Descriptor::from([&] { return open(path.c_str(), O_RDONLY | O_CLOEXEC); });
  if (!for_reading) fail_system(text("open {}", path));
  handout_ = std::move(for_reading);
}

Board::Board(const Descriptor& handout) : memory_(of_a_boards_size(handout), shm::Segment::Access::kRead) {
  // It may have shrunk just before it was sealed.
  if (memory_.size() != kBytes) fail(Fault::kMismatch, "it showed no board");
}

void Board::post(const Poster& poster) {
  auto words = std::bit_cast<std::array<uint64_t, kWords>>(poster);
  for (size_t i = 0; i < kWords; ++i) page().poster[i].store(words[i], std::memory_order_relaxed);
  page().checksum.store(checksum_of(words), std::memory_order_relaxed);
}

std::optional<Poster> Board::poster() const {
  std::array<uint64_t, kWords> words{};
  for (size_t i = 0; i < kWords; ++i) words[i] = page().poster[i].load(std::memory_order_relaxed);
  if (page().checksum.load(std::memory_order_relaxed) != checksum_of(words)) return std::nullopt;
  return std::bit_cast<Poster>(words);
}

}  // namespace sennit::net::sharing
