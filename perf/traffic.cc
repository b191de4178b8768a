#include "perf/traffic.h"

#include <algorithm>
#include <fstream>
#include <sstream>

#include "base/error.h"
#include "perf/failure.h"
#include "perf/numbers.h"

namespace sennit::perf {
namespace {

constexpr double kLargestAmount = 0x1p46;

uint64_t aligned(double bytes) { return static_cast<uint64_t>(bytes) / 16 * 16; }

}  // namespace

std::vector<std::vector<uint64_t>> read_matrix(const std::string& path, double scale) {
  std::string source = text("NCCL_TESTS_ALLTOALLV_MATRIX_FILE='{}'", path);
  std::ifstream file(path);
  if (!file) stop(Exit::kUsage, "cannot read {}: {}", source, describe_errno(errno));
  std::vector<std::vector<uint64_t>> rows;
  for (std::string line; std::getline(file, line);) {
    std::istringstream words(line);
    std::vector<uint64_t> row;
    for (std::string word; words >> word;) {
      double bytes = parse_real(word).value_or(-1);
      if (bytes < 0 || bytes * scale > kLargestAmount) {
        stop(Exit::kUsage, "{} has '{:.40}' in row {}; use a number of bytes", source, word, rows.size() + 1);
      }
      row.push_back(aligned(bytes * scale));
    }
    if (!row.empty()) rows.push_back(std::move(row));
  }
  if (rows.empty() || std::ranges::any_of(rows, [&](const auto& row) { return row.size() != rows.size(); })) {
    stop(Exit::kUsage, "{} is not a square matrix; give one row and one column per rank", source);
  }
  return rows;
}

Traffic::Traffic(const TrafficRule& rule, int ranks, uint64_t total) : rule_(rule), ranks_(ranks), total_(total) {
  int distinct = rule.matrix.empty() ? 1 : ranks;
  for (int rank = 0; rank < distinct; ++rank) {
    largest_total_ = std::max({largest_total_, sent_by(rank), received_by(rank)});
  }
}

uint64_t Traffic::bytes(int from, int to) const {
  if (!rule_.matrix.empty()) return rule_.matrix[from][to];
  auto total = static_cast<double>(total_);
  if (ranks_ == 1) return aligned(total);
  int distance = (to - from + ranks_) % ranks_;
  double all_distances = ranks_ * (ranks_ - 1.0) / 2;
  return aligned((1 - rule_.spread) * (total / ranks_) + rule_.spread * (distance * total / all_distances));
}

uint64_t Traffic::input_offset(int from, int to) const {
  uint64_t offset = 0;
  for (int earlier = 0; earlier < to; ++earlier) offset += bytes(from, earlier);
  return offset;
}

uint64_t Traffic::output_offset(int from, int to) const {
  uint64_t offset = 0;
  for (int earlier = 0; earlier < from; ++earlier) offset += bytes(earlier, to);
  return offset;
}

std::string Traffic::summary(double seconds) const {
  std::string mode =
      rule_.matrix.empty()
          ? text("generated nranks={} total_bytes={} spread={:.3f}", ranks_, total_, rule_.spread)
          : text("matrix nranks={} matrix_dim={} scale={:.3f}", ranks_, rule_.matrix.size(), rule_.scale);
  std::string lines = text("# NCCL_TESTS_ALLTOALLV_PRINT_SUMMARY: mode={} time_usec={:.2f}\n", mode, seconds * 1e6);
  for (int rank = 0; rank < ranks_; ++rank) {
    double rate = static_cast<double>(std::max(sent_by(rank), received_by(rank))) / seconds / 1e9;
    lines += text("#   rank={} send_bytes={} recv_bytes={} alg_bw={:.2f} bus_bw={:.2f}\n", rank, sent_by(rank),
                  received_by(rank), rate, rate * (ranks_ - 1) / ranks_);
  }
  return lines;
}

}  // namespace sennit::perf
