#pragma once

#include <atomic>
#include <mutex>
#include <optional>
#include <string>

#include "perf/json_report.h"
#include "perf/options.h"
#include "perf/results.h"

namespace sennit::perf {

// Standard output and the JSON file. Only the first process speaks; in the others every call does nothing.
class Report {
 public:
  Report(const Options& options, bool speaks);

  void begin(const Setup& setup);
  void print(const std::string& lines);
  void add(const Row& row);
  // `extra` goes after the concluding line.
  void finish(const Totals& totals, const std::string& extra);
  // May come from any thread, and never throws.
  void fail(const std::string& error);

 private:
  const Options& options_;
  std::atomic<bool> speaks_;
  bool begun_ = false;
  std::recursive_mutex mutex_;
  std::optional<JsonReport> json_;
};

}  // namespace sennit::perf
