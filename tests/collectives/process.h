#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <vector>

#include "base/descriptor.h"
#include "tests/collectives/job.h"

namespace sennit::test {

using Script = std::vector<std::string>;

// This program again, running a script (script.cc) as one rank. It is killed if it outlives this object.
class Process {
 public:
  Process(const Script& script, const Variables& variables);
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;
  ~Process();

  // Whether it got to the step "ready".
  testing::AssertionResult becomes_ready();

  // Ends the step "pause".
  void resume() { input_.reset(); }

  void signal(int number);

  // The exit status, 128 plus the signal that ended it, or -1 if patience ran out.
  int end();

  // Whether it ends with that status, having printed the words.
  testing::AssertionResult ends_with(int status, Words words = {});

  std::string output() const;

 private:
  bool has_ended();

  Descriptor input_;
  Descriptor output_;
  pid_t id_ = 0;
  std::optional<int> status_;
};

}  // namespace sennit::test
