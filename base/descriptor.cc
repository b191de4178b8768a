#include "base/descriptor.h"

#include <fcntl.h>
#include <pthread.h>
#include <unistd.h>

#include <cerrno>
#include <mutex>
#include <unordered_set>

namespace sennit {
namespace {

using detail::forks;

struct Registry {
  std::mutex mutex;
  std::unordered_set<int> open;
};

// Never destroyed: threads may still close descriptors while the process exits.
Registry& registry() {
  static Registry* const instance = [] {
    pthread_atfork([] { registry().mutex.lock(); }, [] { registry().mutex.unlock(); },
                   [] {
                     for (int number : registry().open) close(number);
                     registry().open.clear();
                     ++forks;
                     registry().mutex.unlock();
                   });
    return new Registry;
  }();
  return *instance;
}

// In a process that started with one of them closed, whatever it printed would go into a connection.
int above_standard_streams(int number) {
  if (number < 0 || number > STDERR_FILENO) return number;
  int moved = fcntl(number, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
  int saved = errno;
  close(number);
  errno = saved;
  return moved;
}

}  // namespace

Descriptor Descriptor::from(const std::function<int()>& open) {
  std::lock_guard lock(registry().mutex);
  Descriptor result;
  result.number_ = above_standard_streams(open());
  result.forks_ = forks;
  if (result) registry().open.insert(result.number_);
  return result;
}

Descriptor& Descriptor::operator=(Descriptor&& other) noexcept {
  if (this != &other) {
    reset();
    number_ = std::exchange(other.number_, -1);
    forks_ = other.forks_;
  }
  return *this;
}

void Descriptor::reset() {
  int number = std::exchange(number_, -1);
  if (number < 0 || forks_ != forks) return;
  int saved = errno;
  std::lock_guard lock(registry().mutex);
  registry().open.erase(number);
  close(number);
  errno = saved;
}

}  // namespace sennit
