#include "base/thread.h"

#include <pthread.h>

#include <csignal>
#include <system_error>

#include "base/error.h"

namespace sennit {
namespace {

class SignalsBlocked {
 public:
  SignalsBlocked() {
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before_);
  }
  ~SignalsBlocked() { pthread_sigmask(SIG_SETMASK, &before_, nullptr); }

 private:
  sigset_t before_{};
};

}  // namespace

std::thread start_thread(const char* name, std::function<void()> body) {
  SignalsBlocked inherited_by_the_thread;
  try {
    return std::thread([name, body = std::move(body)] {
      pthread_setname_np(pthread_self(), name);
      body();
    });
  } catch (const std::system_error& error) {
    fail(Fault::kSystem,
         "cannot start the thread '{}': {}; raise ulimit -u or the container's limit on processes, or leave room for "
         "a stack of ulimit -s within ulimit -v",
         name, error.code().message());
  }
}

}  // namespace sennit
