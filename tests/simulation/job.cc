#include "tests/simulation/job.h"

#include <algorithm>
#include <cstdio>
#include <cstdlib>

#include "base/log.h"
#include "net/link/pacer.h"
#include "tests/simulation/rank.h"
#include "tests/simulation/system_calls.h"

namespace sennit::test::simulation {
namespace {

// In simulated time, with no rank getting to its next call. The longest mishap that ends takes about two minutes.
constexpr Duration kPatience = std::chrono::minutes(5);

Process& caller() { return World::running()->process; }

// It must say who, and what happened. No mishap here damages a frame.
bool is_clear(sennit_status status, std::string_view message) {
  auto has = [&](std::string_view phrase) { return message.find(phrase) != std::string_view::npos; };
  if (!has("rank ") || has("damaged") || message.ends_with(": ") || has(":  (")) return false;
  switch (status) {
    case SENNIT_MISMATCH: return has("disagree");
    case SENNIT_PEER_LOST: return has("is gone: ") || has("left the group");
    case SENNIT_TIMED_OUT: return has("has waited") && has("SENNIT_TIMEOUT");
    case SENNIT_ABORTED: return has(kReasonToAbort);
    default: return false;
  }
}

}  // namespace

Outcome simulate(const Program& program, bool narrate) { return Job(program, narrate).run(); }

Job::Job(const Program& program, bool narrate)
    : program_(program),
      narrates_(narrate),
      world_(~program.seed),
      network_(world_, program.weather),
      activities_(program.ranks()),
      contacts_(program.ranks()) {}

Outcome Job::run() {
  SystemCalls stand_ins(world_, network_);
  net::urgency::forget_all();
  setenv("SENNIT_ARBITER", "off", 1);  // an arbiter serves a real process, which here holds all the ranks
  set_log_level(narrates_ ? LogLevel::kDebug : LogLevel::kOff);
  for (int rank = 0; rank < program_.ranks(); ++rank) {
    Process& process = processes_.emplace_back(Process{.rank = rank, .host = program_.hosts[rank]});
    world_.spawn(process, [this, rank] { play_rank(*this, rank); });
  }
  world_.run(kPatience, [this] { report_deadlock(); });
  for (const Process& process : processes_) {
    if (std::ranges::any_of(process.files, [](const auto& file) { return file != nullptr; })) {
      outcome_.complaints.push_back(text("rank {} left a descriptor open", process.rank));
    }
  }
  outcome_.met_mishap |= network_.harmed();
  outcome_.reordered = network_.overtaken() > 0;
  outcome_.digest = world_.digest();
  return outcome_;
}

void Job::narrate(std::string_view line) const {
  if (narrates_) std::fputs(text("{:10.6f} {}\n", to_seconds(world_.age()), line).c_str(), stderr);
}

void Job::begin(std::string activity) {
  world_.note_progress();
  world_.record(activity);
  if (narrates_) narrate(text("rank {} {}", caller().rank, activity));
  activities_[caller().rank] = std::move(activity);
}

bool Job::judge(sennit_status status) {
  if (status == SENNIT_OK) return true;
  std::string_view message = sennit_last_error();
  world_.record(message);
  if (narrates_) narrate(text("rank {} fails: {}", caller().rank, message));
  if (caller().killed) return false;
  ++outcome_.errors[status];
  if (std::ranges::count(program_.excused, status) == 0) {
    complain(text("an error with no excuse: {}", message));
  } else if (!is_clear(status, message)) {
    complain(text("an unclear error: {}", message));
  }
  return false;
}

void Job::complain(const std::string& complaint) {
  outcome_.complaints.push_back(text("rank {} {}: {}", caller().rank, activities_[caller().rank], complaint));
}

void Job::reach_round(int round) {
  for (const Mishap& mishap : program_.mishaps) {
    if (mishap.rank != caller().rank || mishap.round != round || mishap.kind >= Mishap::Kind::kLate) continue;
    world_.at(world_.now() + mishap.delay, [this, &mishap] { strike(mishap); });
  }
}

void Job::strike(const Mishap& mishap) {
  if (finished_ == program_.ranks()) return;
  narrate(describe(mishap));
  Process& process = processes_[mishap.rank];
  Time until = mishap.length == Mishap::kForEver ? Time::max() : world_.now() + mishap.length;
  switch (mishap.kind) {
    case Mishap::Kind::kReset: return network_.reset_connection(mishap.rank);
    case Mishap::Kind::kStall: return network_.stall_connection(mishap.rank, until);
    case Mishap::Kind::kNicDown: return network_.take_down(process.host, mishap.nic, until);
    case Mishap::Kind::kKill: return network_.kill(process);
    case Mishap::Kind::kHostDown:
      for (int nic = 0; nic < program_.nics; ++nic) network_.take_down(process.host, nic, until);
      return;
    default: process.stopped_until = std::max(process.stopped_until, until); outcome_.met_mishap = true;
  }
}

void Job::finish() {
  ++finished_;
  begin("waits for the others to finish");
  if (program_.ranks_close_together) meet();
}

const std::vector<net::Contact>& Job::trade_contacts(const net::Contact& mine) {
  contacts_[caller().rank] = mine;
  meet();
  return contacts_;
}

void Job::meet() {
  if (std::ssize(meeting_) + 1 < program_.ranks()) {
    meeting_.push_back(World::running());
    return world_.sleep_until(Time::max());
  }
  for (Thread* thread : std::exchange(meeting_, {})) world_.wake(*thread);
}

void Job::report_deadlock() const {
  std::string report =
      text("deadlock after {:.0f} s of simulated time\n{}", to_seconds(world_.age()), describe(program_));
  for (int rank = 0; rank < program_.ranks(); ++rank) report += text("rank {} {}\n", rank, activities_[rank]);
  std::fputs(report.c_str(), stderr);
  std::abort();
}

}  // namespace sennit::test::simulation
