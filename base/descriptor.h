#pragma once

#include <atomic>
#include <functional>
#include <utility>

namespace sennit {

// Owns a file descriptor. A forked child closes all of them at once, so that it can neither disturb its parent's
// connections nor keep them open after the parent's death.
class Descriptor {
 public:
  Descriptor() = default;

  // Runs `open`, which returns a close-on-exec descriptor or -1, with forks held off. It must not block.
  // The result is empty on failure, and errno is kept.
  static Descriptor from(const std::function<int()>& open);

  Descriptor(Descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)), forks_(other.forks_) {}
  Descriptor& operator=(Descriptor&& other) noexcept;
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor() { reset(); }

  int get() const { return number_; }
  explicit operator bool() const { return number_ >= 0; }
  void reset();

 private:
  int number_ = -1;
  unsigned forks_ = 0;
};

namespace detail {
inline std::atomic<unsigned> forks{0};
}

// Rises by one in a forked child. An object that remembers it can tell that its threads and descriptors are gone.
inline unsigned fork_count() { return detail::forks.load(std::memory_order_relaxed); }

}  // namespace sennit
