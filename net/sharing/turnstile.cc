#include "net/sharing/turnstile.h"

#include <algorithm>

#include "base/error.h"
#include "base/hash.h"
#include "base/log.h"
#include "net/sharing/arbiter.h"
#include "net/sharing/identity.h"

namespace sennit::net::sharing {
namespace {

using std::chrono::microseconds;
using std::chrono::milliseconds;

// Nobody wakes a held endpoint, so that nobody can fail to. It looks less often the longer it has waited, which keeps
// what the link loses at the end of a turn to a small part of that turn.
constexpr int kLooksPerWait = 16;
constexpr auto kSoonestLook = microseconds(150);
constexpr auto kLatestLook = microseconds(1000);
// Within a burst, the arbiter hears of bytes in lots of this size.
constexpr uint64_t kLot = uint64_t{256} << 10;
// Timing a call takes 0.2 µs, so a job that is alone and makes so many tiny calls in a tick times them in lots. From
// then on only its transfers are seen, of which a call has at least a send and a receive.
constexpr unsigned kCallsInAHurry = 2000;
constexpr unsigned kPostsInAHurry = 2 * kCallsInAHurry;

// An RDMA port and an interface on one PCI function share a wire.
Uplink uplink_of(const Host& host, const std::string& name, const std::string& pci_path, int speed_mbps) {
  constexpr uint64_t kNeverZero = 2;
  uint64_t key = pci_path.empty() ? stable_hash(text("{} {}", host.machine_id, name)) | Uplink::kVirtual
                                  : stable_hash(pci_path) & ~Uplink::kVirtual;
  return {key | kNeverZero, std::max(speed_mbps, 0) * 1e6 / 8};
}

std::optional<Uplink> find_uplink(const Host& host, const std::string& device) {
  for (const RdmaPort& port : host.rdma_ports) {
    if (device.ends_with(" " + port.name())) return uplink_of(host, port.name(), port.pci_path, port.speed_mbps);
  }
  for (const Nic& nic : host.nics) {
    for (const IpAddress& address : nic.addresses) {
      if (device.ends_with(" " + address.to_string())) return uplink_of(host, nic.name, nic.pci_path, nic.speed_mbps);
    }
  }
  return std::nullopt;
}

}  // namespace

struct Turnstile::Plan : Arbiter::Member {};

Turnstile::Turnstile(const Host& host) : host_(host) {
  Plan plan{{identify_job(environment), parse_sharing_settings(environment), host.machine_id}};
  if (!plan.settings.arbiter) {
    why_not_ = "SENNIT_ARBITER is off";
  } else if (plan.job.empty()) {
    why_not_ = "nothing tells which job this is; use sennit run, or set SENNIT_JOB";
  } else {
    plan_ = std::make_unique<Plan>(std::move(plan));
  }
}

Turnstile::~Turnstile() {
  for (auto& [key, gate] : gates_) arbiter_->give_back(gate.slot());
  if (busy_) arbiter_->note_traffic(true, false, 0, {});
}

bool Turnstile::serves(uint64_t machine) {
  if (machine == host_.machine_id) return false;
  leaves_host_ = true;
  if (std::unique_ptr<Plan> plan = std::move(plan_)) {
    try {
      plan->container = container_id();
      arbiter_ = Arbiter::of_this_process(*plan);
    } catch (const Error& error) {
      why_not_ = error.what();
      log(LogLevel::kInfo, "this process takes no turns with other jobs: {}", why_not_);
    }
  }
  return arbiter_ != nullptr;
}

std::unique_ptr<Turn> Turnstile::new_turn(const std::string& device, std::function<void()> resume) {
  std::optional<Uplink> uplink = find_uplink(host_, device);
  if (!uplink) return nullptr;
  if (!gates_.contains(uplink->key)) {
    Slot* slot = arbiter_->take_slot(*uplink);
    if (slot == nullptr) return nullptr;
    gates_.try_emplace(uplink->key, *slot);
  }
  return std::make_unique<Turn>(gates_.at(uplink->key), held_, std::move(resume));
}

void Turnstile::review(bool busy) {
  bool stale = edition_ != arbiter_->edition();
  if (hurried_ && stirred_) {
    // A lot passes for one call that the next follows at once, or the time between two lots would look like compute.
    note_traffic(false);
    note_traffic(true);
  } else if (busy != busy_ || (stirred_ && (!busy || posted_ >= kLot)) || (stale && (busy || stirred_))) {
    note_traffic(busy);
  }
  if (stale) catch_up();
}

void Turnstile::note_traffic(bool busy) {
  arbiter_->note_traffic(std::exchange(busy_, busy), busy, std::exchange(posted_, 0),
                         std::exchange(yielded_unreported_, {}));
  stirred_ = false;
  if (busy) return;
  ++calls_;
  held_since_.reset();
}

void Turnstile::catch_up() {
  edition_ = arbiter_->edition();
  bool many_calls = std::exchange(calls_, 0) >= kCallsInAHurry;
  hurried_ = std::exchange(tiny_posts_, 0) >= kPostsInAHurry && (hurried_ || many_calls);
  for (auto& [key, gate] : gates_) {
    gate.set_outlook(arbiter_->outlook(gate.slot()));
    hurried_ &= !gate.contested();
  }
  if (hurried_ && !busy_) note_traffic(true);
  Verdict verdict = arbiter_->verdict();
  if (!verdict.says_the_same(verdict_)) ++news_;
  verdict_ = verdict;
}

Duration Turnstile::patience() const {
  Duration waited = held_since_ ? Clock::now() - *held_since_ : Duration();
  return std::clamp<Duration>(waited / kLooksPerWait, kSoonestLook, kLatestLook);
}

void Turnstile::poll_turns() {
  Time now = Clock::now();
  if (!held_since_) held_since_ = now;
  // A longer gap was spent sending, or with nothing to send.
  if (last_yield_ && now - *last_yield_ < 4 * kLatestLook) {
    yielded_ += now - *last_yield_;
    yielded_unreported_ += now - *last_yield_;
  }
  last_yield_.reset();
  // One turn takes all the credit, so each is first in turn.
  held_.push_back(*held_.pop_front());
  for (Turn *turn = held_.first(), *next = nullptr; turn != nullptr; turn = next) {
    next = held_.after(*turn);
    turn->poll(now);
    if (turn->yields()) last_yield_ = now;
    if (!turn->restrained()) held_since_.reset();
  }
}

Header Turnstile::news_pulse() const {
  auto age = std::chrono::duration_cast<milliseconds>(std::min(Clock::now() - verdict_.issued, Agreement::kLife));
  return {.kind = Kind::kPulse,
          .flags = kSharing,
          .to = verdict_.level,
          .from = verdict_.heft,
          .sequence = verdict_.number,
          .block = static_cast<uint32_t>(age.count()),
          .shape = static_cast<uint32_t>(Topic::kVerdict),
          .count = verdict_.job,
          .offset = verdict_.author};
}

void Turnstile::hear(const Header& pulse) {
  if (!arbiter_) return;
  arbiter_->hear({.job = pulse.count,
                  .author = pulse.offset,
                  .issued = Clock::now() - milliseconds(pulse.block),
                  .number = pulse.sequence,
                  .level = static_cast<uint16_t>(pulse.to),
                  .heft = static_cast<uint16_t>(pulse.from)});
}

void Turnstile::report(Status& status) const {
  if (leaves_host_) status.sharing.why_not = why_not_;
  status.sharing.yielded_milliseconds = yielded_ / milliseconds(1);
  if (arbiter_) status.order = arbiter_->order();
}

}  // namespace sennit::net::sharing
