#include "net/progress/poller.h"

#include <sys/epoll.h>
#include <sys/eventfd.h>

#include <array>

#include "base/clock.h"
#include "base/error.h"
#include "base/thread.h"

namespace sennit::net {

Descriptor new_event_descriptor() {
  Descriptor event = Descriptor::from([] { return eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK); });
  if (!event) fail_system("create an event descriptor");
  return event;
}

Watch::Watch(Poller& poller, Descriptor descriptor, Pace pace, Handler handler)
    : poller_(poller), descriptor_(std::move(descriptor)), pace_(pace), handler_(std::move(handler)), events_(EPOLLIN) {
  auto number = static_cast<size_t>(get());
  if (poller_.watches_.size() <= number) poller_.watches_.resize(number + 1);
  epoll_event event{.events = events_, .data = {.fd = get()}};
  if (epoll_ctl(poller_.descriptor(), EPOLL_CTL_ADD, get(), &event) != 0) fail_system("watch a socket");
  poller_.watches_[number] = this;
  if (pace_ == Pace::kEveryPass) ++poller_.busy_watches_;
}

void Watch::want(bool readable, bool writable) {
  uint32_t events = (readable ? EPOLLIN : 0U) | (writable ? EPOLLOUT : 0U);
  if (events == events_ || !descriptor_) return;
  poller_.writers_ += static_cast<int>(writable) - static_cast<int>((events_ & EPOLLOUT) != 0);
  events_ = events;
  epoll_event event{.events = events_, .data = {.fd = get()}};
  epoll_ctl(poller_.descriptor(), EPOLL_CTL_MOD, get(), &event);
}

void Watch::set_pace(Pace pace) {
  if (descriptor_ && pace != pace_) poller_.busy_watches_ += pace == Pace::kEveryPass ? 1 : -1;
  pace_ = pace;
}

Descriptor Watch::release() {
  if (descriptor_) {
    epoll_ctl(poller_.descriptor(), EPOLL_CTL_DEL, get(), nullptr);
    poller_.watches_[get()] = nullptr;
    if (pace_ == Pace::kEveryPass) --poller_.busy_watches_;
    if ((events_ & EPOLLOUT) != 0) --poller_.writers_;
  }
  return std::move(descriptor_);
}

Poller::Poller(int threads, int numa_node)
    : epoll_(Descriptor::from([] { return epoll_create1(EPOLL_CLOEXEC); })), crew_(threads, numa_node) {
  if (!epoll_) fail_system("create an epoll descriptor");
}

bool Poller::poll_descriptors() {
  std::array<epoll_event, 64> events;
  int count = epoll_wait(epoll_.get(), events.data(), events.size(), 0);
  for (int i = 0; i < count; ++i) {
    if (Watch* watch = watches_[events[i].data.fd]) watch->handler_(events[i].events);
  }
  run_chores();
  return count > 0;
}

void Poller::run_batch() {
  batch_.clear();
  while (Chore* chore = chores_.pop_front()) batch_.push_back(chore);
  crew_.work(batch_);
  for (Chore* chore : batch_) chore->finish();
}

// A peer that publishes a frame and then looks whether this end sleeps uses no fence, which would cost a quarter of a
// small all-reduce. So its frame may show only just after this end has armed, and a second look comes long after any
// store buffer has drained. Were even that too early, the next tick would find the frame.
bool Poller::arm() {
  constexpr auto kDrainTime = std::chrono::microseconds(3);
  if (!arm_spinners()) return false;
  if (spinners_.empty()) return true;
  for (Time end = Clock::now() + kDrainTime; Clock::now() < end;) relax();
  return arm_spinners();
}

bool Poller::arm_spinners() {
  bool idle = chores_.empty();
  for (Spinner* spinner = spinners_.first(); spinner != nullptr; spinner = spinners_.after(*spinner)) {
    idle &= spinner->arm();
  }
  return idle;
}

void Poller::disarm() {
  for (Spinner* spinner = spinners_.first(); spinner != nullptr; spinner = spinners_.after(*spinner)) spinner->disarm();
}

}  // namespace sennit::net
