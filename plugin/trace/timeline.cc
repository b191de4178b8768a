#include "plugin/trace/timeline.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <climits>
#include <random>

#include "base/text.h"
#include "plugin/trace/writer.h"

namespace sennit::plugin {
namespace {

constexpr size_t kLongestString = 200;

// The overlap layer numbers its processes by rank, and process ids repeat between hosts and containers.
uint32_t draw_process_number() {
  std::random_device source;
  return std::uniform_int_distribution<uint32_t>(1 << 24, INT_MAX)(source);
}

std::string describe_process() {
  std::array<char, HOST_NAME_MAX + 1> host{};
  gethostname(host.data(), host.size() - 1);
  return text("NCCL in process {} on {}", getpid(), host.data());
}

}  // namespace

std::string json_string(std::string_view outside) {
  std::string result = "\"";
  for (char letter : outside.substr(0, kLongestString)) {
    auto code = static_cast<unsigned char>(letter);
    if (code < 0x20 || code >= 0x7f) {
      result += text("\\\\x{:02x}", code);
      continue;
    }
    if (letter == '"' || letter == '\\') result += '\\';
    result += letter;
  }
  return result += '"';
}

Timeline::Timeline(const std::string& path)
    : writer_(*new TraceWriter(path)),
      to_wall_clock_(std::chrono::system_clock::now().time_since_epoch() - Clock::now().time_since_epoch()),
      process_(draw_process_number()) {
  label("process_name", 0, describe_process());
  // A process that joined the file only after the others had left would empty it.
  flush();
}

Row Timeline::add_row(std::string_view name, const char* category) {
  Row row{.number = ++rows_, .category = category};
  label("thread_name", row.number, name);
  return row;
}

void Timeline::mark(const Row& row, std::string_view name, Time when, std::string_view details) {
  writer_.add(text(R"({{"ph":"i","s":"t","cat":"{}","name":{},"pid":{},"tid":{},"ts":{},"args":{{{}}}}})", row.category,
                   json_string(name), process_, row.number, microseconds(when), details));
}

void Timeline::span(Row& row, std::string_view name, Time start, std::string_view details) {
  int64_t from = std::max(microseconds(start), row.taken_until);
  row.taken_until = std::max(microseconds(Clock::now()), from);
  writer_.add(text(R"({{"ph":"X","cat":"{}","name":{},"pid":{},"tid":{},"ts":{},"dur":{},"args":{{{}}}}})",
                   row.category, json_string(name), process_, row.number, from, row.taken_until - from, details));
}

void Timeline::flush() { writer_.flush(); }
void Timeline::close() { writer_.close(); }
bool Timeline::closed() const { return writer_.closed(); }

void Timeline::label(std::string_view what, int row, std::string_view name) {
  writer_.add(text(R"({{"ph":"M","name":"{}","pid":{},"tid":{},"args":{{"name":{}}}}})", what, process_, row,
                   json_string(name)));
}

int64_t Timeline::microseconds(Time time) const {
  return std::chrono::duration_cast<std::chrono::microseconds>(time.time_since_epoch() + to_wall_clock_).count();
}

}  // namespace sennit::plugin
