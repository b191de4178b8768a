#include "tests/collectives/process.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>

#include "base/error.h"
#include "tests/collectives/script.h"

namespace sennit::test {

Process::Process(const Script& script, const Variables& variables)
    : output_(Descriptor::from([] { return memfd_create("output", MFD_CLOEXEC); })) {
  std::array<int, 2> ends{};
  if (!output_ || pipe2(ends.data(), O_CLOEXEC) != 0) fail_system("make a rank's input and output");
  Descriptor their_input = Descriptor::from([&] { return ends[0]; });
  input_ = Descriptor::from([&] { return ends[1]; });

  Script words = {"/proc/self/exe", std::string(kScriptFlag)};
  words.insert(words.end(), script.begin(), script.end());
  std::vector<char*> arguments;
  for (std::string& word : words) arguments.push_back(word.data());
  arguments.push_back(nullptr);

  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, their_input.get(), STDIN_FILENO);
  posix_spawn_file_actions_adddup2(&actions, output_.get(), STDOUT_FILENO);
  ScopedEnvironment environment(variables);
  int error = posix_spawn(&id_, arguments[0], &actions, nullptr, arguments.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) fail_system("start a rank", error);
}

Process::~Process() {
  signal(SIGKILL);
  end();
}

testing::AssertionResult Process::becomes_ready() {
  eventually([&] { return has_ended() || mentions(output(), {"ready\n"}); });
  return mentions(output(), {"ready\n"});
}

void Process::signal(int number) {
  if (!has_ended()) kill(id_, number);
}

bool Process::has_ended() {
  if (int status = 0; !status_ && waitpid(id_, &status, WNOHANG) == id_) {
    status_ = WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
  }
  return status_.has_value();
}

int Process::end() {
  eventually([&] { return has_ended(); });
  return status_.value_or(-1);
}

testing::AssertionResult Process::ends_with(int status, Words words) {
  int actual = end();
  if (actual == status) return mentions(output(), words);
  return testing::AssertionFailure() << "status " << actual << " in place of " << status << ": " << output();
}

std::string Process::output() const {
  std::array<char, 8192> buffer{};
  ssize_t length = pread(output_.get(), buffer.data(), buffer.size(), 0);
  return {buffer.data(), static_cast<size_t>(std::max<ssize_t>(length, 0))};
}

}  // namespace sennit::test
