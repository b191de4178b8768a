#include "tests/simulation/files.h"

#include <algorithm>

#include "base/error.h"

namespace sennit::test::simulation {

void File::changed() {
  if (!sleepers_.empty() && (events() & EPOLLIN) != 0) {
    for (Thread* sleeper : std::exchange(sleepers_, {})) world_.wake(*sleeper);
  }
  if (watcher_ == nullptr) return;
  watcher_->maybe_ready_.insert(watched_as_);
  watcher_->changed();
}

void File::await(World& world, std::span<File* const> files, Time deadline) {
  auto readable = [](File* file) { return (file->events() & EPOLLIN) != 0; };
  while (std::ranges::none_of(files, readable) && world.now() < deadline) {
    for (File* file : files) file->sleepers_.push_back(World::running());
    world.sleep_until(deadline);
    for (File* file : files) std::erase(file->sleepers_, World::running());
  }
}

uint32_t Epoll::wanted_events_of(int descriptor) {
  File& file = file_at(process_, descriptor);
  return file.events() & (file.interest_.events | EPOLLERR | EPOLLHUP);
}

uint32_t Epoll::events() {
  std::erase_if(maybe_ready_, [&](int descriptor) { return wanted_events_of(descriptor) == 0; });
  return maybe_ready_.empty() ? 0U : EPOLLIN;
}

void Epoll::control(int operation, int descriptor, const epoll_event* interest) {
  File& file = file_at(process_, descriptor);
  if (operation == EPOLL_CTL_DEL) {
    file.watcher_ = nullptr;
    maybe_ready_.erase(descriptor);
    return;
  }
  file.watcher_ = this;
  file.watched_as_ = descriptor;
  file.interest_ = *interest;
  file.changed();
}

int Epoll::collect(std::span<epoll_event> into) {
  if (events() == 0) return 0;
  std::vector ready(maybe_ready_.begin(), maybe_ready_.end());
  world_.dice().shuffle(ready);
  ready.resize(std::min(ready.size(), into.size()));
  std::ranges::transform(ready, into.begin(), [&](int descriptor) {
    return epoll_event{wanted_events_of(descriptor), file_at(process_, descriptor).interest_.data};
  });
  return static_cast<int>(ready.size());
}

// The lowest free number, as from Linux, so that a stale one names another file.
int open_descriptor(Process& process, std::shared_ptr<File> file) {
  auto place = std::ranges::find(process.files, nullptr, &std::shared_ptr<File>::get);
  if (place == process.files.end()) place = process.files.emplace(place);
  *place = std::move(file);
  return kFirstDescriptor + static_cast<int>(place - process.files.begin());
}

void close_descriptor(Process& process, int descriptor) {
  file_at(process, descriptor).close();
  process.files[descriptor - kFirstDescriptor] = nullptr;
}

File& file_at(Process& process, int descriptor) {
  auto index = static_cast<size_t>(descriptor - kFirstDescriptor);
  if (index >= process.files.size() || !process.files[index]) {
    fail(Fault::kInternal, "descriptor {} is not open in the simulation", descriptor);
  }
  return *process.files[index];
}

}  // namespace sennit::test::simulation
