#pragma once

#include <memory>
#include <string>
#include <vector>

#include "cli/library.h"

namespace sennit::cli {

// The processes that a launcher has started, or this one alone, joined over TCP through the library's C API.
// Everything throws on failure.
class Job {
 public:
  Job();

  int rank() const { return rank_; }
  int size() const { return size_; }

  // Every rank's text, in rank order. It travels in small packets, so that a path which drops large ones is diagnosed.
  std::vector<std::string> gather(const std::string& mine);
  void barrier();
  // From now on SENNIT_TIMEOUT limits only a rank's silence.
  void wait_for_late_ranks();

 private:
  Library library_;
  std::shared_ptr<sennit_group> group_;
  int rank_ = 0;
  int size_ = 1;
};

}  // namespace sennit::cli
