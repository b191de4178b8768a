#pragma once

#include <cstddef>
#include <vector>

#include "base/list.h"
#include "net/transfer.h"

namespace sennit::net {

// Finds items by their `key`. It does not own them, and allocates only to grow.
template <class T>
class KeyTable {
 public:
  bool empty() const { return count_ == 0; }

  T* find(const Key& key) const {
    if (count_ == 0) return nullptr;
    const Bucket& bucket = buckets_[slot(key, buckets_.size())];
    T* item = bucket.first();
    while (item != nullptr && !(item->key == key)) item = bucket.after(*item);
    return item;
  }

  void insert(T& item) {
    if (count_ >= buckets_.size()) grow();
    buckets_[slot(item.key, buckets_.size())].push_back(item);
    ++count_;
  }

  static bool holds(const T& item) { return static_cast<const ListNode<ByKey>&>(item).linked(); }

  void remove(T& item) {
    Bucket::remove(item);
    --count_;
  }

  // A snapshot, so that the caller may change the table.
  std::vector<T*> all() const {
    std::vector<T*> items;
    for (size_t i = 0; i < buckets_.size() && items.size() < count_; ++i) {
      for (T* item = buckets_[i].first(); item != nullptr; item = buckets_[i].after(*item)) items.push_back(item);
    }
    return items;
  }

 private:
  using Bucket = List<T, ByKey>;

  static size_t slot(const Key& key, size_t buckets) {
    uint64_t mixed = (uint64_t{key.sequence + 0x9e37U * key.to} << 20) + (uint64_t{key.block} << 6) + key.tag;
    return (((mixed + (uint64_t{key.from} << 44)) * 0x9e3779b97f4a7c15U) >> 40) & (buckets - 1);
  }

  void grow() {
    std::vector<Bucket> larger(buckets_.empty() ? 8 : 4 * buckets_.size());
    for (Bucket& bucket : buckets_) {
      while (T* item = bucket.pop_front()) larger[slot(item->key, larger.size())].push_back(*item);
    }
    buckets_.swap(larger);
  }

  std::vector<Bucket> buckets_;
  size_t count_ = 0;
};

}  // namespace sennit::net
