#pragma once

#include <sys/epoll.h>

#include <memory>
#include <set>
#include <span>
#include <vector>

#include "tests/simulation/world.h"

namespace sennit::test::simulation {

class Epoll;

// What a simulated descriptor names.
class File {
 public:
  explicit File(World& world) : world_(world) {}
  File(const File&) = delete;
  File& operator=(const File&) = delete;
  virtual ~File() = default;

  // What it is ready for, in epoll's bits.
  virtual uint32_t events() = 0;
  // Its descriptor is closed. The simulation's own end closes nothing.
  virtual void close() {}

  // Wakes whoever waits for it.
  void changed();

  // Until one of the files is readable, or the deadline.
  static void await(World& world, std::span<File* const> files, Time deadline);

 private:
  friend class Epoll;

  World& world_;
  std::vector<Thread*> sleepers_;
  Epoll* watcher_ = nullptr;
  int watched_as_ = -1;
  epoll_event interest_{};
};

class EventCounter final : public File {
 public:
  using File::File;
  uint32_t events() override { return count > 0 ? EPOLLIN : 0U; }

  uint64_t count = 0;
};

// Level-triggered. A file is in one set at most, and leaves it before it is closed.
class Epoll final : public File {
 public:
  Epoll(World& world, Process& process) : File(world), process_(process) {}

  uint32_t events() override;
  void control(int operation, int descriptor, const epoll_event* interest);
  // In random order.
  int collect(std::span<epoll_event> into);

 private:
  friend class File;
  uint32_t wanted_events_of(int descriptor);

  Process& process_;
  std::set<int> maybe_ready_;
};

// Lower numbers are real descriptors, such as those of shared memory. A call that has no stand-in fails on these.
inline constexpr int kFirstDescriptor = 1024;

int open_descriptor(Process& process, std::shared_ptr<File> file);
void close_descriptor(Process& process, int descriptor);
// Throws unless it is open.
File& file_at(Process& process, int descriptor);

}  // namespace sennit::test::simulation
