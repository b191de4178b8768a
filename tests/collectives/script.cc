#include "tests/collectives/script.h"

#include <sys/prctl.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <thread>
#include <utility>
#include <vector>

#include "sennit.h"

namespace sennit::test {
namespace {

constexpr int kScriptFailed = 100;

struct Stop {
  int status;
};

sennit_group* group = nullptr;
volatile sig_atomic_t interruptions = 0;

void say(const char* line) {
  std::puts(line);
  std::fflush(stdout);
}

void require(bool condition, const char* otherwise, int status = kScriptFailed) {
  if (condition) return;
  say(otherwise);
  throw Stop{status};
}

void check(sennit_status status) { require(status == SENNIT_OK, sennit_last_error(), status); }

void all_reduce(size_t count) {
  int size = sennit_group_size(group);
  std::vector<int32_t> data(count, sennit_group_rank(group) + 1);
  check(sennit_all_reduce(group, data.data(), data.data(), count, SENNIT_INT32, SENNIT_SUM, 0, nullptr));
  require(data == std::vector<int32_t>(count, size * (size + 1) / 2), "wrong sums");
}

void work() {
  for (size_t count : {1, 4099, 500009}) all_reduce(count);
}

void work_for_ever() {
  while (true) work();
}

// Until the test closes the standard input.
void pause_until_resumed() {
  char ignored = 0;
  while (read(STDIN_FILENO, &ignored, 1) > 0) {
  }
}

void fork_sleeper() {
  pid_t child = fork();
  require(child >= 0, "cannot fork");
  if (child > 0) return;
  pause_until_resumed();
  _exit(0);
}

// As a data loader's worker would, the child runs its exit handlers and destructors.
void fork_child_that_exits() {
  pid_t child = fork();
  if (child == 0) {
    bool refused = sennit_barrier(group, 0, nullptr) != SENNIT_OK;
    sennit_group_destroy(group);
    std::exit(refused ? 0 : 1);
  }
  int status = -1;
  require(child > 0 && waitpid(child, &status, 0) == child && status == 0, "the forked child did not end well");
}

// Without SA_RESTART, so that system calls fail with EINTR.
void start_timer_signals() {
  struct sigaction action {};
  action.sa_handler = [](int) { interruptions = 1; };
  itimerval every_millisecond{{0, 1000}, {0, 1000}};
  require(sigaction(SIGALRM, &action, nullptr) == 0 && setitimer(ITIMER_REAL, &every_millisecond, nullptr) == 0,
          "cannot start the timer");
  while (interruptions == 0) pause();
}

void post_and_forget() {
  static std::array<int32_t, 500009> data{};
  sennit_request* request = nullptr;
  check(sennit_all_reduce(group, data.data(), data.data(), data.size(), SENNIT_INT32, SENNIT_SUM, 0, &request));
}

void destroy() { sennit_group_destroy(std::exchange(group, nullptr)); }

}  // namespace

int run_script(std::span<char*> steps) {
  const std::map<std::string_view, void (*)()> actions = {
      {"init", [] { check(sennit_init_from_environment(&group)); }},
      {"work", work},
      {"work-for-ever", work_for_ever},
      {"post-and-forget", post_and_forget},
      {"destroy", destroy},
      {"ready", [] { say("ready"); }},
      {"pause", pause_until_resumed},
      {"nap", [] { std::this_thread::sleep_for(std::chrono::milliseconds(300)); }},
      {"fork-sleeper", fork_sleeper},
      {"fork-child-that-exits", fork_child_that_exits},
      {"timer-signals", start_timer_signals},
  };
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  std::signal(SIGPIPE, SIG_DFL);
  try {
    for (const char* step : steps) actions.at(step)();
    return 0;
  } catch (const Stop& stop) {
    destroy();
    return stop.status;
  }
}

}  // namespace sennit::test
