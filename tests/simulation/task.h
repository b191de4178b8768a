#pragma once

#include <optional>
#include <string>
#include <vector>

#include "tests/simulation/job.h"

namespace sennit::test::simulation {

// One rank's part in a step, through the C API. Its buffers go with it, so that ASan sees any later use.
class Task {
 public:
  // Posts the step.
  Task(Job& job, sennit_group* group, const Step& step, int rank);

  // Does nothing unless the step is held, or the second time.
  void release_blocks();
  // Waits, and checks the result.
  void finish();

 private:
  void post(const Case& what);
  void post_shift(const Case& what);
  template <class Start>
  void start(Start call);
  void await_requests();
  void check();

  Job& job_;
  sennit_group* group_;
  const Step& step_;
  std::string name_;
  std::optional<Trial> trial_;
  Bytes sent_;
  Bytes received_;
  Bytes expected_;
  sennit_held* held_ = nullptr;
  std::vector<sennit_request*> requests_;
  bool failed_ = false;
};

}  // namespace sennit::test::simulation
