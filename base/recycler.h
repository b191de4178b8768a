#pragma once

#include <memory>
#include <vector>

namespace sennit {

// Keeps objects for reuse, so that the data path does not allocate. A reused object is as its last user left it.
template <class T>
class Recycler {
 public:
  // Destroys what is given back beyond `most_idle` objects.
  explicit Recycler(size_t most_idle) { idle_.reserve(most_idle); }

  // The caller owns the object until it gives it back.
  T* take() {
    if (idle_.empty()) return new T;
    T* object = idle_.back().release();
    idle_.pop_back();
    return object;
  }

  void give_back(T* object) noexcept {
    std::unique_ptr<T> owned(object);
    if (idle_.size() < idle_.capacity()) idle_.push_back(std::move(owned));
  }

 private:
  std::vector<std::unique_ptr<T>> idle_;
};

}  // namespace sennit
