#include "net/status/status.h"

#include <algorithm>
#include <charconv>
#include <tuple>

#include "base/error.h"

namespace sennit::net {
namespace {

constexpr std::string_view kFirstLine = "sennit-status 1\n";
constexpr std::string_view kLastLine = "\nend\n";
constexpr size_t kMostRows = 64;
constexpr size_t kLongestText = 400;

auto fields_of(Status& status) { return std::tie(status.job, status.program, status.microseconds, status.left_out); }
auto fields_of(Traffic& traffic) { return std::tie(traffic.sent, traffic.received, traffic.losses); }
auto fields_of(Status::Queue& queue) { return std::tie(queue.bytes, queue.operations); }
auto fields_of(Status::Sharing& sharing) { return std::tie(sharing.yielded_milliseconds, sharing.why_not); }
auto fields_of(Status::Contender& one) { return std::tie(one.job, one.level, one.own, one.reason); }
auto fields_of(Status::Activity& one) {
  return std::tie(one.name, one.rank, one.ranks, one.started, one.operation, one.waits_for, one.still_milliseconds,
                  one.failure);
}

std::string written(const std::string& field) {
  std::string escaped = printable(field);
  return escaped.size() <= kLongestText ? escaped : escaped.substr(0, kLongestText) + "...";
}
std::string written(std::integral auto field) { return std::to_string(field); }

std::string line_of(std::string start, auto& record) {
  std::apply([&](const auto&... field) { ((start += '\t' + written(field)), ...); }, fields_of(record));
  return start + '\n';
}

[[noreturn]] void fail_to_read() { fail(Fault::kMismatch, "its answer is damaged or incomplete"); }

std::string_view take_until(char separator, std::string_view& rest) {
  if (rest.data() == nullptr) fail_to_read();
  size_t end = rest.find(separator);
  std::string_view taken = rest.substr(0, end);
  rest = end == std::string_view::npos ? std::string_view() : rest.substr(end + 1);
  return taken;
}

void read(std::string_view& line, std::string& field) { field = printable(take_until('\t', line)); }
void read(std::string_view& line, std::integral auto& field) {
  std::string_view digits = take_until('\t', line);
  auto [end, error] = std::from_chars(digits.begin(), digits.end(), field);
  if (error != std::errc() || end != digits.end()) fail_to_read();
}

void read_record(std::string_view line, auto& record) {
  std::apply([&](auto&... field) { (read(line, field), ...); }, fields_of(record));
}

template <class Key, class Record>
void read_entry(std::string_view line, std::map<Key, Record>& into) {
  Key key{};
  read(line, key);
  read_record(line, into[key]);
}

void keep_what_matters(Status& status) {
  if (status.activities.size() > kMostRows) {
    std::ranges::stable_sort(status.activities, std::greater(), [](const Status::Activity& one) {
      return std::tuple(!one.failure.empty(), !one.operation.empty(), one.still_milliseconds);
    });
    status.left_out = status.activities.size() - kMostRows;
    status.activities.resize(kMostRows);
  }
  if (status.order.size() > kMostRows) {
    auto others = std::stable_partition(status.order.begin() + kMostRows - 1, status.order.end(),
                                        [](const Status::Contender& one) { return one.own != 0; });
    status.order.erase(others, status.order.end());
  }
  // The lowest priorities are counted as one.
  while (status.queues.size() > kMostRows) {
    Status::Queue lowest = status.queues.extract(status.queues.begin()).mapped();
    status.queues.begin()->second.bytes += lowest.bytes;
    status.queues.begin()->second.operations += lowest.operations;
  }
}

}  // namespace

std::string encode_status(Status status) {
  keep_what_matters(status);
  std::string lines = std::string(kFirstLine) + line_of("process", status);
  for (auto& [name, traffic] : status.rails) lines += line_of("rail\t" + written(name), traffic);
  for (auto& [priority, queue] : status.queues) lines += line_of("queue\t" + written(priority), queue);
  for (Status::Activity& activity : status.activities) lines += line_of("activity", activity);
  lines += line_of("sharing", status.sharing);
  for (Status::Contender& contender : status.order) lines += line_of("contender", contender);
  return lines.append(kLastLine.substr(1));
}

Status decode_status(std::string_view encoded) {
  if (!encoded.ends_with(kLastLine)) fail_to_read();
  if (!encoded.starts_with(kFirstLine)) fail(Fault::kMismatch, "it runs another version of sennit; use that one's top");
  Status status;
  while (!encoded.empty()) {
    std::string_view line = take_until('\n', encoded);
    std::string_view kind = take_until('\t', line);
    if (kind == "process") read_record(line, status);
    if (kind == "rail") read_entry(line, status.rails);
    if (kind == "queue") read_entry(line, status.queues);
    if (kind == "activity") read_record(line, status.activities.emplace_back());
    if (kind == "sharing") read_record(line, status.sharing);
    if (kind == "contender") read_record(line, status.order.emplace_back());
  }
  return status;
}

}  // namespace sennit::net
