#pragma once

#include <deque>
#include <map>
#include <string>
#include <vector>

#include "net/card.h"
#include "tests/simulation/program.h"

namespace sennit::test::simulation {

struct Outcome {
  // Wrong results, errors that are unclear or have no excuse, and leaks. Empty if the engine did well.
  std::vector<std::string> complaints;
  std::map<sennit_status, int> errors;  // of ranks that were not killed
  int results_checked = 0;
  int snapshots_read = 0;
  bool met_mishap = false;
  bool reordered = false;
  uint64_t digest = 0;

  bool operator==(const Outcome&) const = default;
};

// Runs the program on the real engine. A deadlock cannot be unwound, so it is printed and aborts the process.
// `narrate` prints each rank's calls and the engine's log.
Outcome simulate(const Program& program, bool narrate = false);

// What the ranks of one simulation share.
class Job {
 public:
  Job(const Program& program, bool narrate);
  Outcome run();

  const Program& program() const { return program_; }
  World& world() { return world_; }
  Outcome& outcome() { return outcome_; }

  // The rest is for the running rank.

  // What it is about to do, for the report of a deadlock.
  void begin(std::string activity);
  // Whether the call succeeded. Complains of an error that is unclear or has no excuse.
  bool judge(sennit_status status);
  void complain(const std::string& complaint);

  // Starts the clocks of its mishaps in that round, apart from those that a rank brings about itself.
  void reach_round(int round);
  // It has no more calls to make.
  void finish();

  // These two wait for all ranks, without the engine.
  const std::vector<net::Contact>& trade_contacts(const net::Contact& mine);
  void meet();

  // How many ranks have posted the step.
  int& posted(const Step& step) { return posted_[&step]; }

 private:
  void strike(const Mishap& mishap);
  void narrate(std::string_view line) const;
  [[noreturn]] void report_deadlock() const;

  const Program& program_;
  bool narrates_;
  World world_;
  Network network_;
  std::deque<Process> processes_;
  std::vector<std::string> activities_;
  std::vector<net::Contact> contacts_;
  std::vector<Thread*> meeting_;
  std::map<const Step*, int> posted_;
  int finished_ = 0;
  Outcome outcome_;
};

}  // namespace sennit::test::simulation
