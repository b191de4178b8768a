#pragma once

#include <array>
#include <optional>
#include <string_view>
#include <vector>

#include "collectives/training/schedule.h"

namespace sennit::training {

enum class Scheme { kWhole, kSplit, kEqual, kUnequal };
inline constexpr std::array kSchemes = {Scheme::kWhole, Scheme::kSplit, Scheme::kEqual, Scheme::kUnequal};

const char* name_of(Scheme scheme);
// Nothing for "auto". Throws on an unknown name.
std::optional<Scheme> scheme_named(std::string_view name);

struct Score {
  Scheme scheme = Scheme::kWhole;
  Time step = 0;  // of the plan that asking for this scheme gives
};

struct Plan {
  Scheme scheme = Scheme::kWhole;
  Time step = 0;
  std::vector<Score> scores;   // of the schemes that were tried
  std::vector<int> bundle_of;  // each tensor's; bundles are numbered in order of first use
  Schedule schedule;
};

// The best plan of one scheme, or the one with the shortest step of all schemes' best. On a link that cannot split,
// kSplit gives kWhole. The same problem always gives the same plan. Throws on a problem that `check` refuses.
Plan plan(const Problem& problem, std::optional<Scheme> scheme = std::nullopt);

// The step that a plan made for other times and costs would take now. Throws if it was made for other tensors.
Time step_under(const Problem& problem, const std::vector<int>& bundle_of, const Schedule& schedule);

}  // namespace sennit::training
