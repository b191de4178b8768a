#include "net/sharing/policy.h"

#include <algorithm>
#include <cmath>

#include "base/text.h"

namespace sennit::net::sharing {
namespace {

constexpr double kLevelsPerDoubling = 8;
constexpr int32_t kSlack = 3;  // levels
// Keeps a level above 0 at the greatest weight.
constexpr double kMostWeight = 0x1p20;

// A job is nonstop from the first share of its time on the link until it falls below the second, or once it has sent
// for so many seconds without ending a step.
constexpr double kNonstopFrom = 0.92;
constexpr double kNonstopUntil = 0.85;
constexpr double kNonstopSeconds = 0.5;

double seconds(double value) { return value > 0 ? std::min(value, 1e9) : 0; }

double weight_of(const Declared& declared) {
  return declared.weight > 0 ? std::clamp(declared.weight, 1 / kMostWeight, kMostWeight) : 1;
}

double link_share(const Rhythm& rhythm) {
  double link = seconds(rhythm.link);
  return link > 0 ? link / (link + seconds(rhythm.compute)) : 0;
}

// 0 if unknown. Steps are counted from traffic, which may show a few more than the script takes, so a job keeps its
// last step for a while. After that the declaration was wrong, and must not keep the job in front for ever.
uint64_t steps_left(const Rhythm& rhythm, const Declared& declared) {
  if (rhythm.steps < declared.steps) return declared.steps - rhythm.steps;
  return declared.steps > 0 && rhythm.steps - declared.steps < declared.steps / 8 + 8 ? 1 : 0;
}

Basis basis_of(const Rhythm& rhythm, const Declared& declared, Basis before) {
  if (seconds(rhythm.compute) == 0) {
    return before == Basis::kNonstop || seconds(rhythm.link) >= kNonstopSeconds ? Basis::kNonstop : Basis::kLearning;
  }
  if (steps_left(rhythm, declared) > 0) return Basis::kDeclared;
  bool nonstop = link_share(rhythm) >= (before == Basis::kNonstop ? kNonstopUntil : kNonstopFrom);
  return nonstop ? Basis::kNonstop : Basis::kAssumed;
}

// Jobs that have run long tend to run on. But this grows only from 2,000 to 16,000, so age never outweighs a step that
// is ten times smaller.
double assumed_steps(uint64_t done) {
  return 1000 * std::pow(std::clamp(static_cast<double>(done), 0x1p5, 0x1p20), 0.2);
}

// The bytes that the job has yet to send. Bytes stand for link time because they need no correction for yielding, and
// because jobs that meet do so on one link, at one rate.
double burden(Basis basis, const Rhythm& rhythm, const Declared& declared) {
  auto left = static_cast<double>(steps_left(rhythm, declared));
  if (basis == Basis::kNonstop) {
    // As if a step sent 16 GiB for runs of 1 MiB, and never less than 1 GiB: behind jobs that pause, small calls first.
    double step_bytes = 0x1p24 * std::sqrt(std::clamp(static_cast<double>(rhythm.run_bytes), 0x1p12, 0x1p26));
    return (left > 0 ? left : assumed_steps(UINT64_MAX)) * step_bytes;
  }
  double step_bytes = std::max(static_cast<double>(rhythm.bytes), 1.0);
  return (left > 0 ? left : assumed_steps(rhythm.steps)) * step_bytes;
}

std::string name_seconds(double value) {
  value = seconds(value);
  if (value < 0.9995) return text("{:.3g} ms", std::round(value * 1e6) / 1e3);
  return text("{:.1f} s", value);
}

std::string name_bytes(uint64_t bytes) {
  if (bytes < 1024) return text("{} B", bytes);
  auto size = static_cast<double>(bytes) / 1024;
  const char* unit = "KMG";
  for (; size >= 1024 && unit[1] != 0; ++unit) size /= 1024;
  return text("{:.1f} {}iB", size, *unit);
}

}  // namespace

void Ranker::update(const Rhythm& rhythm, const Declared& declared) {
  Basis basis = basis_of(rhythm, declared, basis_);
  double doublings = std::log2(burden(basis, rhythm, declared) * kMostWeight / weight_of(declared));
  auto level = static_cast<int32_t>(std::lround(std::clamp<double>(kLevelsPerDoubling * doublings, 0, kLastLevel)));
  Declared meant{.weight = weight_of(declared), .steps = declared.steps};
  if (basis != basis_ || meant != declared_ || std::abs(level - level_) > kSlack) level_ = level;
  basis_ = basis;
  declared_ = meant;
}

std::string reason(Basis basis, const Rhythm& rhythm, const Declared& declared) {
  uint64_t left = steps_left(rhythm, declared);
  std::string length = text("{} step{} left", left, left == 1 ? "" : "s");
  if (left == 0) length = declared.steps > 0 ? text("past its {} declared steps", declared.steps) : "length unknown";

  std::string line;
  if (basis == Basis::kNonstop) {
    line = text("{}; sends all the time, {} at a go", length, name_bytes(rhythm.run_bytes));
  } else if (basis == Basis::kLearning) {
    line = text("{}; learning its rhythm, {} sent in this step", length, name_bytes(rhythm.bytes));
  } else {
    line = text("{}; a step computes for {} and sends {} in {}", length, name_seconds(rhythm.compute),
                name_bytes(rhythm.bytes), name_seconds(rhythm.link));
  }
  return weight_of(declared) == 1 ? line : text("{}; weight {:g}", line, weight_of(declared));
}

}  // namespace sennit::net::sharing
