#include "collectives/algorithms/builder.h"

#include <utility>
#include <vector>

#include "base/per_thread.h"

namespace sennit::algorithms {

// A Ready of n > 0 is step n - 1, and one of -n is the union of the two sets in unions[n - 1].
struct Builder::Workspace {
  struct Edge {
    uint32_t from;
    uint32_t to;
  };
  std::vector<Edge> edges;
  std::vector<std::pair<Ready, Ready>> unions;
  std::vector<Data> operands;

  static Workspace& cleared() {
    auto& work = per_thread<Workspace>();
    work.edges.clear();
    work.unions.clear();
    work.operands.clear();
    return work;
  }
};

namespace {

int32_t code_of(Ready ready) { return static_cast<int32_t>(ready); }

bool is_in_output(Data data) { return data.place.space == Space::kOutput && data.bytes > 0; }

bool is_same(Data a, Data b) {
  return a.place.space == b.place.space && a.place.offset == b.place.offset && a.bytes == b.bytes && a.ready == b.ready;
}

}  // namespace

Builder::Builder(const Cluster& cluster, const Shape& shape, const Plan& plan, int rank, uint32_t block, Schedule& into)
    : cluster_(cluster),
      shape_(shape),
      plan_(plan),
      rank_(rank),
      block_(block),
      schedule_(into),
      work_(Workspace::cleared()),
      keeps_empty_(block == 0) {
  into.steps.clear();
  into.sources.clear();
  into.scratch_bytes = 0;
  into.has_sequel = false;
}

Team Builder::this_host() const {
  const Layout& all = layout();
  int host = all.host_of[rank_];
  int start = all.host_starts[host];
  return {all.host_starts[host + 1] - start, all.position_of[rank_] - start, std::span(all.by_host).subspan(start), {}};
}

Team Builder::lane_across_hosts(int lane) const {
  const Layout& all = layout();
  return {all.hosts, all.host_of[rank_], std::span(all.by_host).subspan(lane), all.host_starts};
}

Data Builder::scratch(uint64_t bytes) {
  uint64_t offset = round_up(schedule_.scratch_bytes, cutting_unit(bytes, sizeof(uint64_t)));
  schedule_.scratch_bytes = offset + bytes;
  return {{Space::kScratch, offset}, bytes};
}

Ready Builder::both(Ready first, Ready second) {
  if (first == Ready::kNow) return second;
  if (second == Ready::kNow) return first;
  work_.unions.emplace_back(first, second);
  return static_cast<Ready>(-static_cast<int32_t>(work_.unions.size()));
}

Ready Builder::funnel(Ready steps) {
  if (code_of(steps) >= 0) return steps;
  Ready step = add_step(Action::kCopy, output_at({}).after(steps));
  add_source(no_data());
  return step;
}

bool Builder::needs_scaling(Data data) const {
  return shape_.premultiplied && reduces(shape_.collective) && data.place.space == Space::kInput && data.bytes > 0;
}

Data Builder::scaled(Data data) { return needs_scaling(data) ? copy(data, scratch(data.bytes)) : data; }

Data Builder::sendable(Data data) {
  if (!narrowed() || data.place.space == Space::kScratch || data.bytes == 0) return scaled(data);
  if (!is_same(data, last_wide_)) {
    last_wide_ = data;
    last_narrowed_ = copy(data, scratch(data.bytes));
  }
  return last_narrowed_;
}

Ready Builder::send(int peer, uint32_t tag, Data data) { return add_message(Action::kSend, peer, tag, sendable(data)); }

Data Builder::receive(int peer, uint32_t tag, Data into) {
  return into.after(add_message(Action::kReceive, peer, tag, into));
}

Data Builder::copy(Data from, Data into) {
  if (from.bytes == 0) return into.after(both(from.ready, into.ready));
  Ready step = add_step(needs_scaling(from) ? Action::kScale : Action::kCopy, into);
  add_source(from);
  return into.after(step);
}

void Builder::add_operand(Data data) { work_.operands.push_back(scaled(data)); }

void Builder::receive_operand(int peer, uint32_t tag, uint64_t bytes) {
  add_operand(receive(peer, tag, scratch(bytes)));
}

Data Builder::reduce(const Target& target) {
  Data result = work_.operands.front();
  if (result.bytes == 0) {
    result = no_data();
    for (Data operand : work_.operands) result.ready = both(result.ready, operand.ready);
  } else if (work_.operands.size() > 1 || target.total) {
    result = target.into ? *target.into : scratch(result.bytes);
    result.ready = add_step(Action::kReduce, result);
    for (Data operand : work_.operands) add_source(operand);
    Step& step = schedule_.steps.back();
    if (target.total && shape_.op == ReduceOp::kAvg) step.divisor = size();
    if (target.sent_on && (plan_.streaming || narrowed())) {
      step.echoes = true;
      step.echo = result.place = scratch(result.bytes).place;
    }
  }
  work_.operands.clear();
  return result;
}

Data Builder::tally(Data into) {
  into.ready = add_step(Action::kTally, into);
  for (Data operand : work_.operands) add_source(operand);
  work_.operands.clear();
  schedule_.has_sequel = true;
  return into;
}

void Builder::finish() {
  uint32_t next = 0;
  for (Step& step : schedule_.steps) {
    step.first_successor = next;
    next += std::exchange(step.successors, 0);
  }
  schedule_.successors.resize(next);
  for (Workspace::Edge edge : work_.edges) {
    Step& from = schedule_.steps[edge.from];
    schedule_.successors[from.first_successor + from.successors++] = edge.to;
  }
}

Ready Builder::add_step(Action action, Data data) {
  Step& step = schedule_.steps.emplace_back();
  step.action = action;
  step.place = data.bytes > 0 ? data.place : Place{action == Action::kSend ? Space::kInput : Space::kOutput, 0};
  step.bytes = data.bytes;
  step.final = action != Action::kSend && is_in_output(data);
  step.first_source = static_cast<uint32_t>(schedule_.sources.size());
  wait_for(data.ready, action == Action::kSend && is_in_output(data));
  return static_cast<Ready>(schedule_.steps.size());
}

Ready Builder::add_message(Action action, int peer, uint32_t tag, Data data) {
  if (data.bytes == 0 && !keeps_empty_) return Ready::kNow;
  Ready ready = add_step(action, data);
  Step& step = schedule_.steps.back();
  step.peer = peer;
  step.tag = tag_base_ + tag;
  if (peer >= size() && shape_.op == ReduceOp::kAvg) step.divisor = size();
  return ready;
}

// This and wait_for apply to the newest step.
void Builder::add_source(Data data) {
  schedule_.sources.push_back(data.place);
  ++schedule_.steps.back().sources;
  wait_for(data.ready, is_in_output(data));
}

void Builder::wait_for(Ready steps, bool reads_output) {
  // Sets grow on their first side, so the recursion stays shallow.
  while (code_of(steps) < 0) {
    auto [first, second] = work_.unions[-code_of(steps) - 1];
    wait_for(second, reads_output);
    steps = first;
  }
  if (steps == Ready::kNow) return;
  auto from = static_cast<uint32_t>(code_of(steps) - 1);
  work_.edges.push_back({from, static_cast<uint32_t>(schedule_.steps.size() - 1)});
  ++schedule_.steps.back().waits_for;
  ++schedule_.steps[from].successors;
  if (reads_output) schedule_.steps[from].final = false;
}

}  // namespace sennit::algorithms
