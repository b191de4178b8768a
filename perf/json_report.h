#pragma once

#include <sys/types.h>

#include <string>

#include "base/descriptor.h"
#include "perf/options.h"
#include "perf/results.h"

namespace sennit::perf {

// The file of -J, in version 3 of nccl-tests' format. It is complete JSON after every call, so a run that is killed
// or endless leaves its rows readable.
class JsonReport {
 public:
  // Keeps any existing file, and adds .0, .1, ... to the new name instead.
  explicit JsonReport(const Options& options);

  const std::string& path() const { return path_; }

  void begin(const Setup& setup);
  void add(const Row& row);
  void finish(const Totals& totals);
  void fail(const std::string& error);

 private:
  // Adds text that stays, and closes the document with an ending that the next call replaces.
  void write(const std::string& lasting, const std::string& error);

  const Options& options_;
  std::string path_;
  Descriptor file_;
  off_t lasting_size_ = 0;
  bool in_results_ = false;
  bool has_rows_ = false;
};

}  // namespace sennit::perf
