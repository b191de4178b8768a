#pragma once

#include <memory>

#include "base/error.h"
#include "sennit.h"

namespace sennit::bench {

inline void require(sennit_status status) {
  if (status != SENNIT_OK) throw Error(static_cast<Fault>(status), sennit_last_error());
}

// A group of the C API, whose failures throw.
class SennitGroup {
 public:
  SennitGroup() {
    sennit_group* group = nullptr;
    require(sennit_init_from_environment(&group));
    group_.reset(group);
  }

  sennit_group* get() const { return group_.get(); }

  // A group of the ranks that give this colour.
  SennitGroup split(int color) {
    sennit_group* group = nullptr;
    require(sennit_group_split(group_.get(), color, sennit_group_rank(group_.get()), &group));
    return SennitGroup(group);
  }

  // Another group of the same ranks.
  SennitGroup duplicate() { return split(0); }

  void sum(const float* input, float* output, uint64_t count, int priority = 0) {
    require(sennit_all_reduce(group_.get(), input, output, count, SENNIT_FLOAT32, SENNIT_SUM, priority, nullptr));
  }

  // Replaces each value by the largest among the ranks.
  void maximize(double* values, uint64_t count) {
    require(sennit_all_reduce(group_.get(), values, values, count, SENNIT_FLOAT64, SENNIT_MAX, 0, nullptr));
  }

 private:
  explicit SennitGroup(sennit_group* group) { group_.reset(group); }

  std::unique_ptr<sennit_group, decltype(&sennit_group_destroy)> group_{nullptr, sennit_group_destroy};
};

}  // namespace sennit::bench
