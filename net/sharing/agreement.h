// How the processes of a job come to one standing, with no leader to elect or to lose. Each passes on the best verdict
// that it has heard, over its links and to its job's other processes on the host. Reads no clock and takes no lock.
#pragma once

#include <cstdint>

#include "base/clock.h"
#include "net/sharing/policy.h"

namespace sennit::net::sharing {

// One process's word on its job's level.
struct Verdict {
  uint64_t job = 0;  // the least of the identities that the job's processes have
  uint64_t author = 0;
  Time issued;
  uint32_t number = 0;  // the author's later verdicts have higher ones
  uint16_t level = 0;
  uint16_t heft = 0;  // the bit width of the bytes that the author had sent

  Standing standing() const { return {level, job}; }
  // Clocks differ, so the time does not count.
  bool says_the_same(const Verdict& other) const {
    return job == other.job && author == other.author && number == other.number;
  }
};

// The author with the most heft wins, so that a process that sends little, such as one that only logs, does not speak
// for its job. An author that falls silent is replaced when its last verdict has expired.
class Agreement {
 public:
  static constexpr Duration kLife = std::chrono::seconds(7);

  // `process` is unique among all processes.
  Agreement(uint64_t job, uint64_t process) : process_(process), verdict_{.job = job, .issued = {}} {}

  // What this process would say. Call it several times a second.
  void propose(Time now, int32_t level, uint64_t bytes_sent);
  void hear(Time now, const Verdict& heard);

  const Verdict& verdict() const { return verdict_; }

 private:
  bool expired(Time now) const { return verdict_.author == 0 || now - verdict_.issued > kLife; }

  uint64_t process_;
  uint32_t issued_ = 0;
  Verdict verdict_;
};

}  // namespace sennit::net::sharing
