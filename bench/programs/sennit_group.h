#pragma once

#include <memory>

#include "base/error.h"
#include "sennit.h"

namespace sennit::bench {

// A group of the C API, whose failures throw.
class SennitGroup {
 public:
  SennitGroup() {
    sennit_group* group = nullptr;
    require(sennit_init_from_environment(&group));
    group_.reset(group);
  }

  // Another group of the same ranks.
  SennitGroup duplicate() {
    sennit_group* group = nullptr;
    require(sennit_group_split(group_.get(), 0, sennit_group_rank(group_.get()), &group));
    return SennitGroup(group);
  }

  void sum(const float* input, float* output, uint64_t count, int priority = 0) {
    require(sennit_all_reduce(group_.get(), input, output, count, SENNIT_FLOAT32, SENNIT_SUM, priority, nullptr));
  }

  // Replaces each value by the largest among the ranks.
  void maximize(double* values, uint64_t count) {
    require(sennit_all_reduce(group_.get(), values, values, count, SENNIT_FLOAT64, SENNIT_MAX, 0, nullptr));
  }

 private:
  explicit SennitGroup(sennit_group* group) { group_.reset(group); }

  static void require(sennit_status status) {
    if (status != SENNIT_OK) throw Error(static_cast<Fault>(status), sennit_last_error());
  }

  std::unique_ptr<sennit_group, decltype(&sennit_group_destroy)> group_{nullptr, sennit_group_destroy};
};

}  // namespace sennit::bench
