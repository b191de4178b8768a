#pragma once

#include <cstdint>
#include <random>
#include <stdexcept>
#include <string>
#include <vector>

#include "base/text.h"
#include "collectives/plan.h"

// A model of the executor, which holds all ranks' schedules to the contracts of plan.h and schedule.h.
namespace sennit::test {

struct Violation : std::runtime_error {
  using std::runtime_error::runtime_error;
};

template <class... Args>
void require(bool holds, fmt::format_string<Args...> pattern, Args&&... arguments) {
  if (!holds) throw Violation(text(pattern, std::forward<Args>(arguments)...));
}

// Elements of a rank's memory, which holds its buffers and then each block's scratch memory.
struct Cells {
  uint64_t begin = 0;
  uint64_t count = 0;

  uint64_t end() const { return begin + count; }
  bool overlaps(Cells other) const { return std::max(begin, other.begin) < std::min(end(), other.end()); }
};

struct RankModel {
  Shape shape;
  Plan plan;
  std::vector<Schedule> blocks;
  Cells input;
  Cells output;
  std::vector<Cells> scratch;  // by block

  // As steps count it.
  uint64_t element_bytes() const { return plan.coding == Coding::kNarrowed ? 2 : size_of(shape.type); }
  // Requires whole elements within their buffer.
  Cells locate(uint32_t block, Place place, uint64_t bytes) const;
  std::vector<Cells> reads(uint32_t block, const Step& step) const;
  std::vector<Cells> writes(uint32_t block, const Step& step) const;
};

// One call on all ranks.
struct CallModel {
  CallModel(const Cluster& cluster, const std::vector<Shape>& shapes, const std::vector<Plan>& plans);

  int size() const { return static_cast<int>(ranks.size()); }

  std::vector<RankModel> ranks;
};

// Elements in a rank's share, and in the shares before it.
uint64_t share_of(const Shape& shape, int rank);
uint64_t share_start(const Shape& shape, int rank);

// Each check throws a Violation.

// What can be seen in one schedule: its graph, peers, tags, order of starting and single readers.
void check_form(const Schedule& schedule, int rank, int ranks);

// What must hold in every order of execution: messages pair up, nothing races, `final` is true, no rank ends early, and
// ranks that disagree meet.
void check_ordering(const CallModel& call);

// Runs the call on symbols in a random order, with `window` blocks open per rank and with sends that wait for their
// receives, and checks the outputs. Returns the most reductions that any term of a sum went through.
int check_results(const CallModel& call, uint32_t window, bool rank_order, std::mt19937& random);

}  // namespace sennit::test
