#pragma once

#include <atomic>
#include <mutex>
#include <string>

#include "base/condition.h"
#include "plugin/trace/file.h"

namespace sennit::plugin {

// Carries events to the file on a thread of its own, so that a slow disk or a stopped rank never holds up NCCL.
// Trouble with the file ends the trace with a warning. Thread-safe, and useless in a forked child.
class TraceWriter {
 public:
  explicit TraceWriter(std::string path);
  TraceWriter(const TraceWriter&) = delete;
  TraceWriter& operator=(const TraceWriter&) = delete;
  ~TraceWriter() = delete;  // see TraceFile

  // Takes a JSON object. Drops it, with one warning, while too much waits.
  void add(std::string_view event);

  // Waits a few seconds at most until all that was added is in the file. After `close`, `add` does nothing.
  void flush();
  void close();
  bool closed() const { return closed_; }  // also by trouble with the file

 private:
  void run();
  void write_until_failure();

  const std::string path_;
  TraceFile file_;
  std::mutex mutex_;
  Condition wanted_;
  Condition progressed_;
  std::string waiting_;
  uint64_t added_ = 0;
  uint64_t written_ = 0;
  bool hurry_ = false;
  bool stalled_ = false;  // a flush gave up, and nothing has been written since
  bool has_dropped_ = false;
  std::atomic<bool> closed_{false};
};

}  // namespace sennit::plugin
