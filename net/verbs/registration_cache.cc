#include "net/verbs/registration_cache.h"

#include <unistd.h>

#include "base/log.h"

namespace sennit::net::verbs {
namespace {

// Each costs a key in the NIC's tables, whose cache is small.
constexpr size_t kMostEntries = 16384;

}  // namespace

RegistrationCache::RegistrationCache(const Ports& ports) : ports_(ports) {}

void RegistrationCache::start_watch() {
  started_ = true;
  // The rest is for queues, and for NCCL.
  if (std::optional<uint64_t> limit = binding_memory_limit()) most_bytes_ = *limit / 2;
  watch_ = MappingWatch::share();
  if (watch_) return;
  log(LogLevel::kInfo,
      "each RDMA transfer pins its memory anew, since userfaultfd is not available; under Docker, allow it in the "
      "seccomp profile");
}

std::shared_ptr<Registration> RegistrationCache::find_or_add(const std::byte* data, size_t bytes) {
  // After a fork the pinned pages would be the child's, or else missing from it.
  if (!forks_copy_pinned_pages()) {
    warn_of_copying("pinning a program's memory is safe across fork only from Linux 5.12 and rdma-core 35");
    return nullptr;
  }
  if (!started_) start_watch();
  bool trusted = watch_ && watch_->settled();
  catch_up();
  if (Entry* entry = trusted ? find(data, bytes) : nullptr) {
    entry->unlink();
    by_use_.push_back(*entry);
    return entry->registration;
  }

  trim(bytes);
  auto page = static_cast<uintptr_t>(getpagesize());
  auto address = reinterpret_cast<uintptr_t>(data);
  PageRange range{address / page * page, (address + bytes + page - 1) / page * page};
  LastingMemory pages{.data = const_cast<std::byte*>(data) - (address - range.begin), .bytes = range.end - range.begin};
  auto registration = std::make_shared<Registration>(ports_, pages, [this] { return make_room(); });
  // The watch comes first, so that no later change is missed. Pinning makes the pages present.
  if (watch_ && watch_->watch(range) && registration->keys_for(0) && watch_->is_private(range)) {
    Entry& entry = entries_[range.begin];
    entry.registration = registration;
    entry.unlink();
    by_use_.push_back(entry);
    longest_ = std::max(longest_, pages.bytes);
  }
  return registration;
}

RegistrationCache::Entry* RegistrationCache::find(const std::byte* data, size_t bytes) {
  constexpr int kMostLooks = 4;
  auto place = entries_.upper_bound(reinterpret_cast<uintptr_t>(data));
  for (int looks = 0; looks < kMostLooks && place != entries_.begin(); ++looks) {
    if ((--place)->second.registration->holds(data, bytes)) return &place->second;
  }
  return nullptr;
}

void RegistrationCache::catch_up() {
  if (!watch_) return;
  watch_->report(cursor_, [this](PageRange change) {
    auto place = entries_.lower_bound(change.begin - std::min<uintptr_t>(change.begin, longest_));
    while (place != entries_.end() && place->first < change.end) {
      place = place->second.registration->end() > change.begin ? entries_.erase(place) : std::next(place);
    }
  });
}

void RegistrationCache::trim(size_t bytes_to_come) {
  while (!by_use_.empty() &&
         (entries_.size() >= kMostEntries || Region::pinned_bytes() + bytes_to_come > most_bytes_)) {
    entries_.erase(by_use_.first()->registration->begin());
  }
}

void RegistrationCache::tick() {
  catch_up();
  // What could not be pinned gets another chance. It was used of late, so it is near the back.
  constexpr int kMostLooks = 64;
  Entry* entry = by_use_.last();
  for (int looks = 0; looks < kMostLooks && entry != nullptr; ++looks) {
    const Registration& registration = *std::exchange(entry, by_use_.before(*entry))->registration;
    if (registration.has_failed()) entries_.erase(registration.begin());
  }
}

bool RegistrationCache::make_room() {
  return std::erase_if(entries_, [](const auto& entry) { return entry.second.registration.use_count() == 1; }) > 0;
}

}  // namespace sennit::net::verbs
