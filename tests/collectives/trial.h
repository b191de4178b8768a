#pragma once

#include <array>
#include <string>
#include <vector>

#include "sennit.h"
#include "tests/collectives/values.h"

namespace sennit::test {

// The functions of the C API.
enum class Kind {
  kAllReduce,
  kReduceScatter,
  kReduceScatterV,
  kReduce,
  kAllGather,
  kAllGatherV,
  kBroadcast,
  kGather,
  kScatter,
  kAllToAll,
  kAllToAllV,
};

inline constexpr std::array kReducingKinds = {Kind::kAllReduce, Kind::kReduceScatter, Kind::kReduceScatterV,
                                              Kind::kReduce};
inline constexpr std::array kAllKinds = {Kind::kAllReduce, Kind::kReduceScatter, Kind::kReduceScatterV, Kind::kReduce,
                                         Kind::kAllGather, Kind::kAllGatherV,    Kind::kBroadcast,      Kind::kGather,
                                         Kind::kScatter,   Kind::kAllToAll,      Kind::kAllToAllV};

struct Case {
  Kind kind = Kind::kAllReduce;
  uint64_t count = 1;  // of one share, where there are shares; uneven ones range from 0 to twice this
  DataType type = DataType::kInt32;
  ReduceOp op = ReduceOp::kSum;
  bool premultiplied = false;
  int root = 0;
  bool in_place = false;
  size_t misalignment = 0;  // bytes
  int priority = 0;
  uint64_t seed = 0;
};

// One rank's part in a case: its buffers, between guard bytes, and the image that they must have afterwards.
class Trial {
 public:
  Trial(sennit_group* group, const Case& what);

  // With `copy`, the call works on that copy of the memory.
  sennit_status start(sennit_request** request, std::byte* copy = nullptr);
  Bytes& memory() { return memory_; }

  // Gives up unless the output is right and every other byte is as it was.
  void check() const;

  // Whether the bytes around the buffers are as they were: all that a failed call promises.
  bool guards_intact() const;

  const std::byte* input() const { return has_input_ ? &memory_[input_at_] : nullptr; }
  std::byte* output() { return has_output_ ? &memory_[output_at_] : nullptr; }
  const std::byte* expected_output() const { return &expected_[output_at_]; }

  std::string describe() const;

 private:
  uint64_t share_of(int rank) const;
  uint64_t share_offset(int rank) const;
  uint64_t traded(int from, int to) const;
  uint64_t trade_offset(int rank, int peer, bool sending) const;
  uint64_t input_count(int rank) const;
  uint64_t output_count() const;
  Bytes input_of(int rank) const;
  uint64_t factor_of(int rank) const;

  void lay_out();
  void work_out_result();
  void expect_copy(int from, uint64_t input_offset, uint64_t output_offset, uint64_t count);
  void expect_reduction(uint64_t input_offset, uint64_t count);
  sennit_status call(std::byte* base, sennit_op op, sennit_request** request);
  sennit_status call_all_to_all_v(const void* in, void* out, sennit_request** request);

  sennit_group* group_;
  Case case_;
  int rank_;
  int size_;
  size_t element_;
  bool has_input_ = true;
  bool has_output_ = true;
  size_t input_at_ = 0;
  size_t output_at_ = 0;
  Bytes memory_;
  Bytes expected_;
};

// A blocking call, checked.
void run_case(sennit_group* group, const Case& what);

}  // namespace sennit::test
