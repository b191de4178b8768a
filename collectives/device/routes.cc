#include "collectives/device/routes.h"

#include "collectives/device/arena.h"

namespace sennit::device {
namespace {

// Device memory whose present contents are in a slot too.
struct Mirror {
  Place place;
  uint64_t bytes = 0;
  Route route;

  bool holds(const Step& step) const {
    return step.place.space == place.space && place.offset <= step.place.offset &&
           step.place.offset + step.bytes <= place.offset + bytes;
  }
  void forget_if_written_by(const Step& step) {
    bool apart = step.place.offset >= place.offset + bytes || place.offset >= step.place.offset + step.bytes;
    if (step.place.space == place.space && !apart) bytes = 0;
  }
};

}  // namespace

// The order of the steps is one in which they could run. Every algorithm sends the same data in a row, or right after
// receiving it, so the latest send and the latest receive are all there is to remember.
uint64_t plan_routes(const Schedule& schedule, const std::function<bool(const Step&)>& in_place,
                     std::vector<Route>& into) {
  into.assign(schedule.steps.size(), {});
  uint64_t used = 0;
  Mirror sent;
  Mirror received;
  for (uint32_t index = 0; index < into.size(); ++index) {
    const Step& step = schedule.steps[index];
    if (step.bytes == 0) continue;
    bool sends = step.action == Action::kSend;
    if (!sends) {
      sent.forget_if_written_by(step);
      received.forget_if_written_by(step);
    }
    if ((!sends && step.action != Action::kReceive) || in_place(step)) continue;

    if (sends && step.waits_for > 0 && received.holds(step)) {
      into[index] = {Route::Kind::kForwarded, received.route.slot + (step.place.offset - received.place.offset)};
    } else if (sends && sent.holds(step) && sent.bytes == step.bytes) {
      into[index] = sent.route;
    } else {
      into[index] = {Route::Kind::kStaged, used, index};
      used += Arena::aligned(step.bytes);
      (sends ? sent : received) = {step.place, step.bytes, into[index]};
    }
  }
  return used;
}

}  // namespace sennit::device
