#pragma once

#include <string>
#include <vector>

namespace sennit::cli {

struct RunOptions {
  bool no_plugin = false;
  bool no_collnet = false;
  bool verbs = false;
  std::string job;  // these three are empty unless given
  std::string weight;
  std::string steps;
  bool no_backend = false;
  bool no_overlap = false;
  bool overlap_cuda = false;
  std::string verify_steps;  // empty: as the environment says
  std::string profile;       // empty: none is recorded
  bool dry_run = false;
  bool json = false;
  std::vector<std::string> command;
};

// Becomes the command, which so gets the signals and gives the exit status. Returns only after a dry run, or with 126
// or 127 if the command cannot be started. Throws for a bad setting or an incomplete installation.
int run(const RunOptions& options);

}  // namespace sennit::cli
