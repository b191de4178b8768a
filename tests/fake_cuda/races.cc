// Finds accesses that only luck orders. Work is ordered after what its stream, the events that it waited for, and the
// host when it issued the work, knew to have ended. The host's threads are taken to share what they know.
#include <algorithm>

#include "tests/fake_cuda/gpu.h"

namespace fake_cuda {
namespace {

// Older accesses are forgotten, which can only hide a race.
constexpr size_t kMostRemembered = 1024;

struct PastAccess {
  uint64_t allocation;
  uint64_t begin;
  uint64_t end;
  bool writes;
  size_t slot;
  uint64_t number;
  std::string name;

  bool is_in(const Knowledge& known) const { return slot < known.size() && known[slot] >= number; }
};

}  // namespace

void learn(Knowledge& into, const Knowledge& from) {
  into.resize(std::max(into.size(), from.size()));
  for (size_t slot = 0; slot < from.size(); ++slot) into[slot] = std::max(into[slot], from[slot]);
}

void check_races(const Work& work) {
  static auto& history = *new std::deque<PastAccess>;
  if (!gpu().options.finds_races || work.is_flag || work.accesses.empty()) return;
  for (const PastAccess& past : history) {
    if (past.is_in(work.known)) continue;
    auto clash = std::ranges::find_if(work.accesses, [&](const Access& access) {
      return past.allocation == access.memory->id && (past.writes || access.writes) &&
             past.begin < access.address + access.bytes && access.address < past.end;
    });
    if (clash == work.accesses.end()) continue;
    report("race: " + work.name + (clash->writes ? " writes " : " reads ") + describe(clash->address, clash->bytes) +
           ", and nothing orders that with " + past.name + " in another stream, which " +
           (past.writes ? "writes " : "reads ") + describe(past.begin, past.end - past.begin));
    break;
  }
  // What the host knew when it issued all the waiting work can race with nothing more.
  auto is_settled = [](const PastAccess& past) {
    return past.is_in(gpu().host) && std::ranges::all_of(gpu().busy, [&](const auto& stream) {
             return past.is_in(stream->queue.front()->known);
           });
  };
  while (!history.empty() && (history.size() > kMostRemembered || is_settled(history.front()))) history.pop_front();
  for (const Access& access : work.accesses) {
    history.push_back({access.memory->id, access.address, access.address + access.bytes, access.writes, work.slot,
                       work.number, work.name});
  }
}

}  // namespace fake_cuda
