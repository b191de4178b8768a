#include "perf/launcher.h"

#include <pthread.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <map>
#include <optional>

#include "base/error.h"

namespace sennit::perf {
namespace {

// How long the other processes get to report a failure or obey a signal by themselves.
constexpr auto kGrace = std::chrono::seconds(5);
constexpr int kSignalBase = 128;

// An all-gather through memory that forked processes share, so that they meet without a port.
class Board {
 public:
  explicit Board(int processes) : processes_(processes) {
    memory_ = mmap(nullptr, size(), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (memory_ == MAP_FAILED) fail_system("map memory for the local ranks");
    pthread_barrierattr_t attributes;
    pthread_barrierattr_init(&attributes);
    pthread_barrierattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
    pthread_barrier_init(barrier(), &attributes, processes);
    pthread_barrierattr_destroy(&attributes);
  }
  Board(const Board&) = delete;
  Board& operator=(const Board&) = delete;
  ~Board() { munmap(memory_, size()); }

  OwnedGroup join(int process) {
    process_ = process;
    auto exchange = [](void* board, const void* mine, size_t bytes, void* all) {
      static_cast<Board*>(board)->all_gather(static_cast<const char*>(mine), bytes, static_cast<char*>(all));
      return 0;
    };
    sennit_group* group = nullptr;
    check(sennit_init_with_exchange(process, processes_, exchange, this, &group));
    return OwnedGroup(group);
  }

 private:
  static constexpr size_t kSlot = 4096;

  size_t size() const { return kSlot * (processes_ + 1); }
  pthread_barrier_t* barrier() const { return static_cast<pthread_barrier_t*>(memory_); }
  char* slot(int process) const { return static_cast<char*>(memory_) + kSlot * (process + 1); }

  void all_gather(const char* mine, size_t bytes, char* all) const {
    for (size_t offset = 0; offset < bytes; offset += kSlot) {
      size_t piece = std::min(kSlot, bytes - offset);
      std::memcpy(slot(process_), mine + offset, piece);
      pthread_barrier_wait(barrier());
      for (int other = 0; other < processes_; ++other) std::memcpy(all + other * bytes + offset, slot(other), piece);
      pthread_barrier_wait(barrier());
    }
  }

  int processes_;
  int process_ = 0;
  void* memory_;
};

// SIGCHLD, and the signals that end a run unless they were ignored at its start (as under nohup).
sigset_t handled_signals() {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGCHLD);
  for (int number : {SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGUSR1, SIGUSR2}) {
    struct sigaction action {};
    if (sigaction(number, nullptr, &action) == 0 && action.sa_handler != SIG_IGN) sigaddset(&signals, number);
  }
  return signals;
}

class Children {
 public:
  Children() : signals_(handled_signals()) {
    (void)std::signal(SIGCHLD, SIG_DFL);
    pthread_sigmask(SIG_BLOCK, &signals_, &old_mask_);
  }

  // Returns true in the child.
  bool fork_process(int process) {
    pid_t parent = getpid();
    pid_t child = fork();
    if (child < 0) fail_system(text("start rank {}", process));
    if (child > 0) {
      running_[child] = process;
      return false;
    }
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() != parent) _exit(static_cast<int>(Exit::kInternal));
    pthread_sigmask(SIG_SETMASK, &old_mask_, nullptr);
    return true;
  }

  int wait() {
    while (!running_.empty()) {
      timespec patience{.tv_sec = 1, .tv_nsec = 0};
      int number = sigtimedwait(&signals_, nullptr, &patience);
      if (number > 0 && number != SIGCHLD) pass_on(number);
      reap();
      if (deadline_ && Clock::now() > *deadline_ && !killed_) kill_rest();
    }
    if (received_ == 0) return worst_;
    // A shell stops its script only if its child died of the signal.
    pthread_sigmask(SIG_SETMASK, &old_mask_, nullptr);
    (void)std::raise(received_);
    return kSignalBase + received_;
  }

 private:
  void start_grace() { deadline_ = deadline_.value_or(Clock::now() + kGrace); }

  void pass_on(int number) {
    received_ = number;
    for (auto [child, process] : running_) kill(child, number);
    start_grace();
  }

  void kill_rest() {
    killed_ = true;
    for (auto [child, process] : running_) {
      complain(text("rank {} did not end by itself and is killed", process));
      kill(child, SIGKILL);
    }
  }

  void reap() {
    int status = 0;
    for (pid_t child = 0; (child = waitpid(-1, &status, WNOHANG)) > 0;) {
      auto ended = running_.extract(child);
      if (!ended || killed_) continue;
      if (WIFSIGNALED(status) && received_ == 0) {
        complain(text("rank {} was ended by signal {}", ended.mapped(), WTERMSIG(status)));
      }
      worst_ = std::max(worst_, WIFSIGNALED(status) ? kSignalBase + WTERMSIG(status) : WEXITSTATUS(status));
      if (worst_ != 0) start_grace();
    }
  }

  sigset_t signals_;
  sigset_t old_mask_{};
  std::map<pid_t, int> running_;
  std::optional<Time> deadline_;
  int worst_ = 0;
  int received_ = 0;
  bool killed_ = false;
};

}  // namespace

int launch_local(int count, const std::function<int(int process, const Join& join)>& run) {
  setenv("NCCL_SOCKET_IFNAME", "lo", 0);  // no thread has started
  Board board(count);
  Children children;
  for (int process = 0; process < count; ++process) {
    if (children.fork_process(process)) return run(process, [&] { return board.join(process); });
  }
  return children.wait();
}

}  // namespace sennit::perf
