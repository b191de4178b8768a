// What a job must mind on one NIC, worked out from the slots of all who use it. Reads no clock and takes no lock.
#pragma once

#include <map>
#include <memory>
#include <span>
#include <vector>

#include "net/sharing/board.h"

namespace sennit::net::sharing {

// Each job may always send this much of the best rate that the NIC has been seen to carry.
inline constexpr double kLeastShare = 0.02;

struct Outlook {
  // A higher job that needs short queues, and for how many seconds it usually pauses after a claim. 0 if unknown.
  struct Burster {
    std::shared_ptr<const Slot> slot;
    double pause = 0;
  };

  std::vector<std::shared_ptr<const Slot>> higher;  // whose claims it yields to
  bool has_lower = false;                           // who need to see its own claims
  bool careful = false;                             // a higher job needs short queues even while it claims nothing
  bool has_room = true;   // the higher jobs, while they claim the NIC, leave it short of its nominal speed
  double best_rate = 0;   // bytes a second
  double least_rate = 0;  // one endpoint's part of its job's least share
  std::vector<Burster> bursters{};

  bool contested() const { return !higher.empty() || has_lower || careful; }
};

// An endpoint that uses the NIC.
struct Sender {
  enum class Place { kOwnJob, kHigher, kLower };

  std::shared_ptr<const Slot> slot;
  Place place = Place::kOwnJob;
  uint64_t burst_bytes = 0;  // what its job sends between two pauses
  double pause = 0;          // seconds; 0 if unknown
};

class Forecaster {
 public:
  // `nominal_rate` is 0 if unknown.
  explicit Forecaster(double nominal_rate) : nominal_rate_(nominal_rate) {}

  // Call it several times a second, with this job's own endpoints among the senders.
  Outlook update(Time now, std::span<const Sender> senders);

 private:
  struct Trail {
    uint64_t sent = 0;
    Time last_sent;
    double bytes = 0;  // in this period
    double best_rate = 0;
    bool steady = false;  // it has claimed the NIC at every look of this period
    bool feeble = false;  // its claims leave the NIC idle
  };

  void follow(Time now, std::span<const Sender> senders);
  void end_period(double seconds, std::span<const Sender> senders);

  static constexpr double kSlowestRate = 1.25e6;

  double nominal_rate_;
  double best_rate_ = kSlowestRate;
  bool has_room_ = true;
  Time period_start_;
  std::map<std::shared_ptr<const Slot>, Trail> trails_;
};

}  // namespace sennit::net::sharing
