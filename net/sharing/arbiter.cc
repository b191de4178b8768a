#include "net/sharing/arbiter.h"

#include <poll.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>

#include "base/error.h"
#include "base/hash.h"
#include "base/log.h"
#include "base/per_process.h"
#include "base/thread.h"
#include "net/secrecy.h"

namespace sennit::net::sharing {
namespace {

using std::chrono::milliseconds;
using Place = Sender::Place;

constexpr auto kTickAlone = milliseconds(100);
constexpr auto kTickBesideRivals = milliseconds(20);
// A newcomer dials those who are there, so these only mend what went wrong. But one that cannot write to the directory
// must find the newcomers itself.
constexpr auto kPrivateVisits = std::chrono::seconds(30);
constexpr auto kSharedVisits = std::chrono::seconds(2);

Introduction introduction_of(const Arbiter::Member& member) {
  Introduction made{.process = random_word(), .job = stable_hash(member.job), .machine = member.machine};
  member.job.copy(made.name.data(), made.name.size());
  return made;
}

std::string name_in(const Introduction& introduction) {
  return {introduction.name.data(), strnlen(introduction.name.data(), introduction.name.size())};
}

uint64_t burst_bytes(const Poster& poster) {
  return poster.rhythm.compute > 0 && poster.basis != static_cast<uint64_t>(Basis::kNonstop) ? poster.rhythm.bytes
                                                                                             : poster.rhythm.run_bytes;
}

// A step of several runs counts as if they were spread evenly.
double pause_between_runs(const Poster& poster) {
  const Rhythm& rhythm = poster.rhythm;
  if (rhythm.run_bytes >= rhythm.bytes) return rhythm.compute;
  return rhythm.compute * static_cast<double>(rhythm.run_bytes) / static_cast<double>(rhythm.bytes);
}

bool may_be_one_nic(uint64_t mine, uint64_t theirs, bool same_namespace) {
  return theirs != 0 && (mine == theirs || (!same_namespace && ((mine | theirs) & Uplink::kVirtual) != 0));
}

}  // namespace

std::shared_ptr<Arbiter> Arbiter::of_this_process(const Member& member) {
  return shared_in_process<Arbiter>([&] { return std::make_shared<Arbiter>(member); });
}

Arbiter::Arbiter(const Member& member)
    : introduction_(introduction_of(member)),
      declared_{member.settings.weight, member.settings.steps},
      agreement_(introduction_.job, introduction_.process),
      neighbours_(poller_, introduction_, *board_) {
  board_->post(draft_poster(Clock::now(), {}));
  neighbours_.attend(private_venue(member.container, introduction_.process), kPrivateVisits);
  if (!member.settings.directory.empty()) {
    neighbours_.attend(shared_venue(member.settings.directory, introduction_.process), kSharedVisits);
  }
  thread_ = start_thread("sennit-arbiter", [this] { serve(); });
}

Arbiter::~Arbiter() {
  stopping_ = true;
  doorbell_.ring();
  thread_.join();
}

Slot* Arbiter::take_slot(const Uplink& uplink) {
  std::lock_guard lock(mutex_);
  nics_.try_emplace(uplink.key, WatchedNic{Forecaster(uplink.nominal_rate), {}});
  for (Slot& slot : board_->slots()) {
    if (slot.nic != 0) continue;
    slot.nic = uplink.key;
    return &slot;
  }
  return nullptr;
}

void Arbiter::give_back(Slot& slot) {
  std::lock_guard lock(mutex_);
  slot.claimed_until = Time();
  slot.nic = 0;
}

void Arbiter::note_traffic(bool was_busy, bool busy, uint64_t bytes, Duration yielded) {
  std::lock_guard lock(traffic_mutex_);
  bool was_idle = busy_endpoints_ == 0;
  busy_endpoints_ += static_cast<int>(busy) - static_cast<int>(was_busy);
  Time now = was_idle || busy_endpoints_ == 0 ? Clock::now() : Time();
  if (was_idle) learner_.on_busy(now);
  learner_.on_sent(bytes);
  learner_.on_yielded(yielded);
  bytes_sent_ += bytes;
  if (busy_endpoints_ == 0) learner_.on_idle(now);
}

Verdict Arbiter::verdict() const {
  std::lock_guard lock(mutex_);
  return agreement_.verdict();
}

Outlook Arbiter::outlook(const Slot& slot) const {
  std::lock_guard lock(mutex_);
  auto found = nics_.find(slot.nic);
  return found != nics_.end() ? found->second.outlook : Outlook();
}

void Arbiter::hear(const Verdict& verdict) {
  std::lock_guard lock(mutex_);
  Verdict before = agreement_.verdict();
  agreement_.hear(Clock::now(), verdict);
  if (!before.says_the_same(agreement_.verdict())) ++edition_;
}

std::vector<Status::Contender> Arbiter::order() const {
  std::lock_guard lock(mutex_);
  std::vector<Status::Contender> order;
  for (const auto& [standing, spokesman] : order_) {
    const Poster& poster = spokesman.poster;
    order.push_back({spokesman.name, standing.level, spokesman.own ? 1 : 0,
                     reason(static_cast<Basis>(poster.basis), poster.rhythm, poster.declared)});
  }
  return order;
}

void Arbiter::serve() {
  Time next_tick;
  while (!stopping_) {
    try {
      if (Time now = Clock::now(); now >= next_tick) next_tick = now + (tick(now) ? kTickBesideRivals : kTickAlone);
      pollfd events{poller_.descriptor(), POLLIN, 0};
      auto rest = std::chrono::ceil<milliseconds>(next_tick - Clock::now());
      if (poll(&events, 1, static_cast<int>(std::max<int64_t>(rest.count(), 0))) > 0) poller_.poll(true);
    } catch (...) {
      log(LogLevel::kDebug, "sharing between jobs pauses: {}", current_error().what());
      std::this_thread::sleep_for(kTickAlone);
    }
  }
}

// True if there are rivals.
bool Arbiter::tick(Time now) {
  std::vector<const Neighbour*> neighbours = neighbours_.survey(now);
  std::lock_guard lock(mutex_);
  for (const Neighbour* neighbour : neighbours) {
    if (is_kin(*neighbour)) agreement_.hear(now, neighbour->poster.verdict);
  }
  Poster poster = draft_poster(now, neighbours);
  board_->post(poster);
  watch_nics(now, poster, neighbours);
  ++edition_;
  return !std::ranges::all_of(neighbours, [&](const Neighbour* neighbour) { return is_kin(*neighbour); });
}

// Another user's process could otherwise speak for this job.
bool Arbiter::is_kin(const Neighbour& neighbour) const {
  return neighbour.user == geteuid() &&
         (neighbour.introduction.job == introduction_.job || neighbour.poster.verdict.job == agreement_.verdict().job);
}

// How many times this process's traffic the whole job sends through the same NICs.
uint64_t Arbiter::senders_like_this(std::span<const Neighbour* const> neighbours) const {
  auto sent_by = [&](const Board& board) {
    double bytes = 0;
    for (const Slot& slot : board.slots()) bytes += nics_.contains(slot.nic) ? static_cast<double>(slot.sent) : 0;
    return bytes;
  };
  double own = std::max(sent_by(*board_), 1.0);
  double times = 1.5;
  for (const Neighbour* neighbour : neighbours) {
    if (is_kin(*neighbour)) times += std::min(sent_by(*neighbour->board) / own, 1.0);
  }
  return static_cast<uint64_t>(times);
}

Poster Arbiter::draft_poster(Time now, std::span<const Neighbour* const> neighbours) {
  Poster poster{.written = now, .verdict = {}, .rhythm = {}, .declared = declared_};
  {
    std::lock_guard lock(traffic_mutex_);
    poster.rhythm = learner_.rhythm(Clock::now());
    poster.bytes_sent = bytes_sent_;
  }
  uint64_t senders = senders_like_this(neighbours);
  poster.rhythm.bytes *= senders;
  poster.rhythm.run_bytes *= senders;
  ranker_.update(poster.rhythm, declared_);
  agreement_.propose(now, ranker_.level(), poster.bytes_sent);
  poster.verdict = agreement_.verdict();
  poster.basis = static_cast<uint64_t>(ranker_.basis());
  return poster;
}

void Arbiter::watch_nics(Time now, const Poster& own, std::span<const Neighbour* const> neighbours) {
  // A job's processes hear of a new level at different moments, so all go by one of them.
  std::map<std::pair<uid_t, uint64_t>, const Neighbour*> spokesmen;
  for (const Neighbour* neighbour : neighbours) {
    const Neighbour*& best = spokesmen[{neighbour->user, neighbour->poster.verdict.job}];
    if (best == nullptr || neighbour->poster.bytes_sent > best->poster.bytes_sent) best = neighbour;
  }
  Standing mine = own.verdict.standing();
  order_ = {{mine, {name_in(introduction_), own, true}}};
  for (auto& [key, nic] : nics_) {
    std::vector<Sender> senders;
    for (const Slot& slot : board_->slots()) {
      if (slot.nic == key) senders.push_back({{board_, &slot}});
    }
    if (senders.empty()) continue;
    for (const Neighbour* neighbour : neighbours) {
      const Neighbour& spokesman = *spokesmen[{neighbour->user, neighbour->poster.verdict.job}];
      Standing theirs = spokesman.poster.verdict.standing();
      Place place = is_kin(*neighbour) ? Place::kOwnJob : theirs < mine ? Place::kHigher : Place::kLower;
      for (const Slot& slot : neighbour->board->slots()) {
        if (!may_be_one_nic(key, slot.nic, neighbour->introduction.machine == introduction_.machine)) continue;
        senders.push_back(
            {{neighbour->board, &slot}, place, burst_bytes(spokesman.poster), pause_between_runs(spokesman.poster)});
        if (place != Place::kOwnJob) order_.insert({theirs, {name_in(spokesman.introduction), spokesman.poster}});
      }
    }
    nic.outlook = nic.forecaster.update(now, senders);
  }
}

}  // namespace sennit::net::sharing
