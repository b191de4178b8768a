#include "collectives/watchdog.h"

#include <algorithm>

#include "base/log.h"
#include "collectives/signature.h"

namespace sennit {
namespace {

// Time in which this process stood still is not the peers' fault.
constexpr Duration kLongestTick = std::chrono::milliseconds(200);
// Lets a rank that has lost the heartbeat of a dead one speak first, since it names the real cause.
constexpr Duration kGrace = std::chrono::milliseconds(400);
constexpr Duration kLogAfter = std::chrono::seconds(60);

uint64_t progress_of(const Operation& operation) {
  uint64_t progress = uint64_t{operation.next_block} << 40;
  for (Block* block = operation.blocks.first(); block != nullptr; block = operation.blocks.after(*block)) {
    progress += block->progress();
  }
  return progress;
}

std::string describe_stall(const Operation& operation, int rank, Duration waited) {
  std::vector<int> receiving_from;
  std::vector<int> sending_to;
  for (Block* block = operation.blocks.first(); block != nullptr; block = operation.blocks.after(*block)) {
    block->awaited_peers(receiving_from, sending_to);
  }
  std::vector<int>& awaited = receiving_from.empty() ? sending_to : receiving_from;
  std::ranges::sort(awaited);
  awaited.erase(std::unique(awaited.begin(), awaited.end()), awaited.end());
  return text("rank {} has waited {:.3g} s for {} in {}", rank, to_seconds(waited), name_ranks(awaited),
              describe(operation.signature));
}

}  // namespace

std::optional<Error> Watchdog::tick(Time now, const Scheduler& scheduler, int rank) {
  Duration elapsed = std::min(now - std::exchange(last_tick_, now), kLongestTick);
  auto watch = [&](Operation& operation) -> std::optional<Error> {
    uint64_t progress = progress_of(operation);
    bool moved = std::exchange(operation.progress_seen, progress) != progress;
    operation.stalled_for = moved ? Duration() : operation.stalled_for + elapsed;
    if (timeout_ && operation.stalled_for >= *timeout_ + kGrace) {
      return Error(Fault::kTimedOut,
                   text("{}; if that is no fault, raise SENNIT_TIMEOUT", describe_stall(operation, rank, *timeout_)));
    }
    Duration log_after = timeout_ ? std::min(kLogAfter, *timeout_ / 2) : kLogAfter;
    if (operation.stalled_for >= log_after && !std::exchange(operation.stall_logged, true)) {
      log(LogLevel::kWarn, "{}", describe_stall(operation, rank, log_after));
    }
    return std::nullopt;
  };
  // A younger collective may be waiting for room on some rank. The oldest never is.
  if (Operation* oldest = scheduler.collectives().first()) {
    if (std::optional<Error> error = watch(*oldest)) return error;
  }
  const auto& independents = scheduler.independents();
  for (Operation* operation = independents.first(); operation != nullptr; operation = independents.after(*operation)) {
    if (std::optional<Error> error = watch(*operation)) return error;
  }
  return std::nullopt;
}

}  // namespace sennit
