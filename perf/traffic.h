#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace sennit::perf {

// What the NCCL_TESTS_ALLTOALLV_ variables ask for.
struct TrafficRule {
  double spread = 1;
  double scale = 1;
  std::vector<std::vector<uint64_t>> matrix;  // scaled bytes, a row per sender; empty without a file
  bool print_summary = false;
};

// Throws, naming the file and the place, unless it holds a square matrix of numbers.
std::vector<std::vector<uint64_t>> read_matrix(const std::string& path, double scale);

// Who sends how many bytes to whom in one alltoallv. Every amount is a multiple of 16.
class Traffic {
 public:
  // Without a matrix, each rank sends about `total` bytes.
  Traffic(const TrafficRule& rule, int ranks, uint64_t total);

  uint64_t bytes(int from, int to) const;

  // Where the part for `to` starts in the input of `from`, and in the output of `to`.
  uint64_t input_offset(int from, int to) const;
  uint64_t output_offset(int from, int to) const;

  uint64_t sent_by(int rank) const { return input_offset(rank, ranks_); }
  uint64_t received_by(int rank) const { return output_offset(ranks_, rank); }
  uint64_t largest_total() const { return largest_total_; }

  // The comment lines that NCCL_TESTS_ALLTOALLV_PRINT_SUMMARY asks for.
  std::string summary(double seconds) const;

 private:
  const TrafficRule& rule_;
  int ranks_;
  uint64_t total_;
  uint64_t largest_total_ = 0;
};

}  // namespace sennit::perf
