// Which job sends first. A job works out its standing from nothing but its own rhythm and what its user declared, so
// every host that sees two jobs orders them alike. docs/sharing.md gives the rule. Nothing here trusts a number.
#pragma once

#include <compare>
#include <cstdint>
#include <string>

#include "net/sharing/rhythm.h"

namespace sennit::net::sharing {

struct Declared {
  double weight = 1;   // above 0; a job of twice the weight stands like one with half as much to send
  uint64_t steps = 0;  // that were left when the job began; 0 if unknown

  bool operator==(const Declared&) const = default;
};

// The lesser goes first. Any bits are a valid standing, and jobs with different identities never tie.
struct Standing {
  int32_t level = 0;  // from 0 to kLastLevel; it rises by 8 when what the job has yet to send doubles
  uint64_t job = 0;   // its identity

  auto operator<=>(const Standing&) const = default;  // NOLINT(modernize-use-nullptr): clang-tidy 14 misreads it
};

constexpr int32_t kLastLevel = 1023;

// What a level rests on.
enum class Basis : uint8_t {
  kLearning,  // the present step so far
  kDeclared,  // the declared steps that are left
  kAssumed,   // the size of a step, as its user declared no end, or one that has passed
  kNonstop,   // the job hardly pauses, and would leave the others nothing
};

// Follows one job. Its level moves only when the rhythm has moved by a third, so that noise does not make equal jobs
// trade places. One process of a job keeps it, and tells the others the level.
class Ranker {
 public:
  // Call as often as convenient; it does not allocate.
  void update(const Rhythm& rhythm, const Declared& declared);

  int32_t level() const { return level_; }
  Basis basis() const { return basis_; }

 private:
  int32_t level_ = 0;
  Basis basis_ = Basis::kLearning;
  Declared declared_;
};

// One line for a person, such as "120 steps left; a step computes for 20 ms and sends 9.5 MiB in 80 ms; weight 2".
// It is safe with values that another process wrote.
std::string reason(Basis basis, const Rhythm& rhythm, const Declared& declared);

}  // namespace sennit::net::sharing
