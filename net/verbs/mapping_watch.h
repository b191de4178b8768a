#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <thread>

#include "base/descriptor.h"

namespace sennit::net::verbs {

struct PageRange {
  uintptr_t begin = 0;
  uintptr_t end = 0;
};

// Learns from the kernel, by userfaultfd, when watched addresses lose their pages: by munmap, mremap, brk, mmap over
// them or madvise. Unlike hooks on those functions, it misses no caller. No page is ever protected, so nothing faults.
// Thread-safe.
class MappingWatch {
 public:
  // The process's one watch, which ends with its last holder. Null where the kernel or a sandbox forbids it.
  static std::shared_ptr<MappingWatch> share();

  explicit MappingWatch(Descriptor events);
  ~MappingWatch();

  // False for memory that cannot be watched, such as a file's.
  bool watch(PageRange range) const;

  // Whether all its pages, which must be present, are the process's own. A shared one can go without a report, as when
  // another process truncates its file.
  bool is_private(PageRange range) const;

  // False while some thread is changing a watched mapping that has not been reported yet.
  bool settled() const;

  // Reports the changes after `cursor`, and moves it on. If too many were missed, that is one change of everything.
  void report(uint64_t& cursor, const std::function<void(PageRange)>& on_change);

 private:
  void serve();

  Descriptor events_;
  Descriptor stop_;
  Descriptor page_map_;
  std::mutex mutex_;
  std::array<PageRange, 1024> changes_{};
  uint64_t count_ = 0;
  std::atomic<uint64_t> promised_{0};  // above `count_` from before a change is read until it is listed
  std::thread thread_;
};

bool can_watch_mappings();

}  // namespace sennit::net::verbs
