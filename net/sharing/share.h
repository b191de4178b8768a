#pragma once

#include <algorithm>
#include <cstddef>
#include <utility>

#include "base/clock.h"

namespace sennit::net::sharing {

// A least share, as bytes that may go whatever other jobs do.
class Share {
 public:
  bool has_credit(Time now, double rate) {
    credit_ = std::min(credit_ + rate * to_seconds(now - std::exchange(credited_, now)), rate * kSavedSeconds);
    return credit_ > 0;
  }

  // What goes beyond the share, because it makes no queue, is no debt.
  void spend(size_t bytes) { credit_ = std::max(credit_, 0.0) - static_cast<double>(bytes); }

 private:
  // Credit is saved up for this long at most, so that it does not come out as a burst.
  static constexpr double kSavedSeconds = 0.004;

  double credit_ = 0;
  Time credited_;
};

}  // namespace sennit::net::sharing
