#pragma once

// The plugin keeps state for the life of a process, so the test program never starts it. For each job it runs itself
// again, once per process, with a filter for the current test. Such a copy goes through the test from the top, skips
// the other jobs, and runs the body on one thread for each of its ranks.

#include <functional>
#include <string>
#include <vector>

#include "tests/contract/rig/rank.h"

namespace contract {

struct Place {
  int process = 0;
  int host = 0;
};

struct Job {
  std::vector<Place> places = {Place{}};   // one per rank
  std::vector<std::string> settings = {};  // NAME=VALUE; the last of a name counts

  Job with(const std::string& setting) const {
    Job changed = *this;
    changed.settings.push_back(setting);
    return changed;
  }
};

using Body = std::function<void(Rank&)>;

// `number` tells the jobs of one test apart. A failure in any process fails the test, which then shows their output.
void run_job(int number, const Job& job, const Body& body);

}  // namespace contract
