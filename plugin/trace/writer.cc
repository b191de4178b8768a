#include "plugin/trace/writer.h"

#include "base/error.h"
#include "base/log.h"
#include "base/thread.h"
#include "plugin/entry.h"

namespace sennit::plugin {
namespace {

constexpr std::chrono::milliseconds kGathering{250};
constexpr std::chrono::seconds kPatience{5};
constexpr size_t kMostWaitingBytes = size_t{8} << 20;

}  // namespace

TraceWriter::TraceWriter(std::string path) : path_(std::move(path)) {
  start_thread("sennit-trace", [this] { run(); }).detach();
}

void TraceWriter::add(std::string_view event) {
  std::unique_lock lock(mutex_);
  if (closed_) return;
  if (waiting_.size() + event.size() > kMostWaitingBytes) {
    if (std::exchange(has_dropped_, true)) return;
    lock.unlock();
    return log(LogLevel::kWarn, "SENNIT_TRACE='{}' will have gaps: it is written too slowly; use a local disk", path_);
  }
  if (waiting_.empty()) wanted_.notify_one();
  waiting_ += text(",\n{}", event);
  ++added_;
}

void TraceWriter::flush() {
  std::unique_lock lock(mutex_);
  uint64_t goal = added_;
  if (stalled_ || written_ == goal) return;
  hurry_ = true;
  wanted_.notify_one();
  if (progressed_.wait_for(lock, kPatience, [&] { return written_ >= goal; })) return;
  stalled_ = true;
  lock.unlock();
  log(LogLevel::kWarn,
      "SENNIT_TRACE='{}' may lack this process's last events: for {} s its disk, or a stopped process that shares it, "
      "has held up writing; use a local disk",
      path_, kPatience.count());
}

void TraceWriter::close() {
  {
    std::scoped_lock lock(mutex_);
    closed_ = true;
  }
  flush();
}

void TraceWriter::run() {
  try {
    write_until_failure();
  } catch (...) {
    guarded("the trace", [&] {
      log(LogLevel::kWarn, "SENNIT_TRACE='{}' gets no further events from NCCL: {}; name another file", path_,
          current_error().what());
    });
  }
  std::scoped_lock lock(mutex_);
  closed_ = true;
  std::string().swap(waiting_);
  written_ = added_;
  progressed_.notify_all();
}

void TraceWriter::write_until_failure() {
  file_.join(path_);
  std::unique_lock lock(mutex_);
  while (true) {
    wanted_.wait(lock, [&] { return !waiting_.empty(); });
    wanted_.wait_for(lock, kGathering, [&] { return hurry_; });
    std::string batch = std::exchange(waiting_, {});
    uint64_t reached = added_;
    hurry_ = false;
    lock.unlock();
    file_.append(batch);
    lock.lock();
    written_ = reached;
    stalled_ = false;
    progressed_.notify_all();
  }
}

}  // namespace sennit::plugin
