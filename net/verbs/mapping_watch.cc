#include "net/verbs/mapping_watch.h"

#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <span>

#include "base/error.h"
#include "base/per_process.h"
#include "base/thread.h"

namespace sennit::net::verbs {
namespace {

// UFFD_USER_MODE_ONLY, which the headers of kernels before 5.11 lack.
constexpr int kUserModeOnly = 1;

bool start_watching(const Descriptor& events, PageRange range) {
  uffdio_register request{
      .range = {range.begin, range.end - range.begin}, .mode = UFFDIO_REGISTER_MODE_WP, .ioctls = 0};
  return ioctl(events.get(), UFFDIO_REGISTER, &request) == 0;
}

// Some kernels have the events, but not the mode that needs no handling of faults.
bool works(const Descriptor& events) {
  auto bytes = static_cast<size_t>(getpagesize());
  void* page = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (page == MAP_FAILED) return false;
  uffdio_range range{reinterpret_cast<uintptr_t>(page), bytes};
  bool watched = start_watching(events, {range.start, range.start + bytes});
  // Nobody reads the events yet, so unmapping a watched page would wait for ever.
  if (!watched || ioctl(events.get(), UFFDIO_UNREGISTER, &range) == 0) munmap(page, bytes);
  return watched;
}

Descriptor open_events() {
  // From Linux 5.11 this flag makes a privilege unnecessary. Earlier kernels reject it.
  for (int flags : {kUserModeOnly, 0}) {
    Descriptor events =
        Descriptor::from([&] { return static_cast<int>(syscall(SYS_userfaultfd, O_CLOEXEC | O_NONBLOCK | flags)); });
    uffdio_api request{.api = UFFD_API,
                       .features = UFFD_FEATURE_EVENT_UNMAP | UFFD_FEATURE_EVENT_REMOVE | UFFD_FEATURE_EVENT_REMAP,
                       .ioctls = 0};
    if (events && ioctl(events.get(), UFFDIO_API, &request) == 0 && works(events)) return events;
  }
  return {};
}

Descriptor open_page_map() {
  return Descriptor::from([] { return open("/proc/self/pagemap", O_RDONLY | O_CLOEXEC); });
}

PageRange range_of(const uffd_msg& event) {
  if (event.event == UFFD_EVENT_REMAP) return {event.arg.remap.from, event.arg.remap.from + event.arg.remap.len};
  return {event.arg.remove.start, event.arg.remove.end};
}

}  // namespace

std::shared_ptr<MappingWatch> MappingWatch::share() {
  return shared_in_process<MappingWatch>([] {
    Descriptor events = open_events();
    return events ? std::make_shared<MappingWatch>(std::move(events)) : nullptr;
  });
}

MappingWatch::MappingWatch(Descriptor events)
    : events_(std::move(events)),
      stop_(Descriptor::from([] { return eventfd(0, EFD_CLOEXEC); })),
      page_map_(open_page_map()) {
  if (!stop_) fail_system("create an event descriptor");
  std::atomic<bool> running{false};
  thread_ = start_thread("sennit-mappings", [this, &running] {
    running = true;
    serve();
  });
  // A thread's start may allocate, which it must not once others can be waiting for it.
  while (!running) std::this_thread::yield();
}

MappingWatch::~MappingWatch() {
  {
    std::scoped_lock lock(mutex_);  // orders earlier uses of the descriptor before the thread closes it
    eventfd_write(stop_.get(), 1);
  }
  thread_.join();
}

// Whoever changes a watched mapping waits until its event is read, perhaps with the allocator's locks. So this thread
// neither allocates nor waits for a thread that does.
void MappingWatch::serve() {
  std::array<pollfd, 2> watched = {{{events_.get(), POLLIN, 0}, {stop_.get(), POLLIN, 0}}};
  while (watched[1].revents == 0) {
    if (poll(watched.data(), watched.size(), -1) <= 0) continue;
    std::scoped_lock lock(mutex_);
    promised_ = count_ + 1;
    uffd_msg event{};
    if (read(events_.get(), &event, sizeof event) == sizeof event)
      changes_[count_++ % changes_.size()] = range_of(event);
    promised_ = count_;
  }
  // This releases those who wait, before the thread's end needs their locks.
  events_.reset();
}

bool MappingWatch::watch(PageRange range) const { return start_watching(events_, range); }

bool MappingWatch::is_private(PageRange range) const {
  constexpr uint64_t kFileOrShared = uint64_t{1} << 61;
  auto page_bytes = static_cast<uintptr_t>(getpagesize());
  std::array<uint64_t, 512> entries;
  for (uintptr_t page = range.begin / page_bytes, end = range.end / page_bytes; page < end; page += entries.size()) {
    std::span wanted = std::span(entries).first(std::min<uintptr_t>(entries.size(), end - page));
    ssize_t got =
        pread(page_map_.get(), wanted.data(), wanted.size_bytes(), static_cast<off_t>(page * sizeof(uint64_t)));
    if (std::cmp_not_equal(got, wanted.size_bytes())) return false;
    if (std::ranges::any_of(wanted, [](uint64_t entry) { return (entry & kFileOrShared) != 0; })) return false;
  }
  return true;
}

// An address is free for another thread's mmap before its unmapping is reported. During that time the kernel answers
// EAGAIN to any request, before it sees that this one is empty.
bool MappingWatch::settled() const {
  uffdio_writeprotect nothing{};
  return ioctl(events_.get(), UFFDIO_WRITEPROTECT, &nothing) == 0 || errno != EAGAIN;
}

void MappingWatch::report(uint64_t& cursor, const std::function<void(PageRange)>& on_change) {
  while (promised_ != cursor) {
    std::unique_lock lock(mutex_);
    if (count_ == cursor) return;
    bool missed = count_ - cursor > changes_.size();
    PageRange change = missed ? PageRange{0, UINTPTR_MAX} : changes_[cursor % changes_.size()];
    cursor = missed ? count_ : cursor + 1;
    lock.unlock();
    on_change(change);
  }
}

bool can_watch_mappings() { return open_events() && open_page_map(); }

}  // namespace sennit::net::verbs
