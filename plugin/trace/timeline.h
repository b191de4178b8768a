#pragma once

#include <atomic>
#include <string>
#include <string_view>

#include "base/clock.h"

namespace sennit::plugin {

class TraceWriter;

// A JSON string, in ASCII, of the start of any bytes.
std::string json_string(std::string_view outside);

// One line of the viewer. Its user guards it.
struct Row {
  int number = 0;
  const char* category = "";
  int64_t taken_until = 0;
};

// This process's part of SENNIT_TRACE, in Chrome's JSON format. Thread-safe.
// `details` are the members of a JSON object, without its braces.
class Timeline {
 public:
  // The file stays open until the process ends.
  explicit Timeline(const std::string& path);

  Row add_row(std::string_view name, const char* category);
  void mark(const Row& row, std::string_view name, Time when, std::string_view details);

  // Ends now. A viewer cannot draw spans that overlap, so each moment goes to the one that ends first.
  void span(Row& row, std::string_view name, Time start, std::string_view details);

  void flush();
  void close();
  bool closed() const;  // also by trouble with the file

 private:
  void label(std::string_view what, int row, std::string_view name);
  int64_t microseconds(Time time) const;

  TraceWriter& writer_;
  const Duration to_wall_clock_;
  const uint32_t process_;
  std::atomic<int> rows_{0};
};

}  // namespace sennit::plugin
