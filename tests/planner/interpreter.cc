// Runs schedules on symbols. A cell holds an expression over the ranks, and the input position that it was taken at.
#include <algorithm>
#include <map>
#include <numeric>
#include <tuple>

#include "tests/planner/model.h"

namespace sennit::test {
namespace {

constexpr int kUnset = -1;

struct Value {
  int expression = kUnset;
  uint64_t position = 0;

  bool operator==(const Value&) const = default;
};

struct Expression {
  std::vector<int> ranks;  // its leaves, from left to right
  int roundings = 0;       // the most reductions above a leaf
  bool scaled = false;
  uint32_t divisor = 1;
};

// Equal trees get equal numbers. Rank r's input is expression r, and its scaled input is expression n + r.
class Expressions {
 public:
  explicit Expressions(int ranks) : ranks_(ranks) {
    for (int i = 0; i < 2 * ranks; ++i) all_.push_back({{i % ranks}, 0, i >= ranks, 1});
  }

  const Expression& operator[](int number) const { return all_.at(number); }

  int scale(int rank, int operand) const {
    require(operand == rank, "rank {} scales something other than its input", rank);
    return ranks_ + rank;
  }

  int reduce(const std::vector<int>& operands, uint32_t divisor) {
    auto [entry, is_new] = numbers_.try_emplace({operands, divisor}, static_cast<int>(all_.size()));
    if (!is_new) return entry->second;
    Expression sum{{}, 0, all_[operands.front()].scaled, divisor};
    for (int number : operands) {
      const Expression& operand = all_[number];
      require(operand.divisor == 1 && operand.scaled == sum.scaled, "unlike operands are added");
      sum.ranks.insert(sum.ranks.end(), operand.ranks.begin(), operand.ranks.end());
      sum.roundings = std::max(sum.roundings, operand.roundings + 1);
    }
    all_.push_back(sum);
    return entry->second;
  }

 private:
  int ranks_;
  std::vector<Expression> all_;
  std::map<std::pair<std::vector<int>, uint32_t>, int> numbers_;
};

struct Task {
  int rank;
  uint32_t block;
  uint32_t step;
};

class Machine {
 public:
  Machine(const CallModel& call, uint32_t window)
      : call_(call), window_(window), expressions_(call.size()), ranks_(call.size()) {
    for (int rank = 0; rank < call.size(); ++rank) {
      const RankModel& model = call.ranks[rank];
      ranks_[rank].memory.resize(model.scratch.back().end());
      for (uint64_t i = 0; i < model.input.count; ++i) ranks_[rank].memory[model.input.begin + i] = {rank, i};
      open_blocks(rank);
    }
  }

  void run(std::mt19937& random) {
    while (!runnable_.empty()) {
      std::swap(runnable_[random() % runnable_.size()], runnable_.back());
      Task task = runnable_.back();
      runnable_.pop_back();
      start(task);
    }
    for (int rank = 0; rank < call_.size(); ++rank) require(ranks_[rank].open == 0, "rank {} hangs", rank);
  }

  Value output(int rank, uint64_t index) const { return ranks_[rank].memory[call_.ranks[rank].output.begin + index]; }
  const Expressions& expressions() const { return expressions_; }

 private:
  struct RankState {
    std::vector<Value> memory;
    std::vector<std::vector<uint32_t>> waits;  // by block and step
    std::vector<size_t> steps_left;            // by block
    uint32_t open = 0;
  };

  const Schedule& schedule_of(Task task) const { return call_.ranks[task.rank].blocks[task.block]; }
  const Step& step_of(Task task) const { return schedule_of(task).steps[task.step]; }

  void open_blocks(int rank) {
    RankState& state = ranks_[rank];
    const std::vector<Schedule>& blocks = call_.ranks[rank].blocks;
    while (state.open < window_ && state.waits.size() < blocks.size()) {
      auto block = static_cast<uint32_t>(state.waits.size());
      const std::vector<Step>& steps = blocks[block].steps;
      state.steps_left.push_back(steps.size());
      state.waits.emplace_back();
      if (!steps.empty()) ++state.open;
      for (uint32_t i = 0; i < steps.size(); ++i) {
        state.waits.back().push_back(steps[i].waits_for);
        if (steps[i].waits_for == 0) runnable_.push_back({rank, block, i});
      }
    }
  }

  void start(Task task) {
    const Step& step = step_of(task);
    if (step.action != Action::kSend && step.action != Action::kReceive) {
      compute(task);
      finish(task);
      return;
    }
    bool sends = step.action == Action::kSend;
    auto [other, is_first] = waiting_.try_emplace(
        {sends ? task.rank : step.peer, sends ? step.peer : task.rank, task.block, step.tag}, task);
    if (!is_first) deliver(sends ? task : other->second, sends ? other->second : task);
  }

  void deliver(Task send, Task receive) {
    Cells from = call_.ranks[send.rank].reads(send.block, step_of(send)).front();
    Cells to = call_.ranks[receive.rank].writes(receive.block, step_of(receive)).front();
    require(from.count == to.count, "a message has two sizes");
    for (uint64_t i = 0; i < to.count; ++i) ranks_[receive.rank].memory[to.begin + i] = load(send.rank, from.begin + i);
    finish(send);
    finish(receive);
  }

  Value load(int rank, uint64_t cell) const {
    Value value = ranks_[rank].memory[cell];
    require(value.expression != kUnset, "rank {} reads what was never written", rank);
    return value;
  }

  void compute(Task task) {
    const Step& step = step_of(task);
    std::vector<Cells> sources = call_.ranks[task.rank].reads(task.block, step);
    std::vector<Cells> targets = call_.ranks[task.rank].writes(task.block, step);
    std::vector<int> operands;
    for (uint64_t i = 0; i < sources.front().count; ++i) {
      Value value = load(task.rank, sources.front().begin + i);
      operands.clear();
      for (Cells source : sources) {
        Value operand = load(task.rank, source.begin + i);
        require(operand.position == value.position, "different elements are added");
        operands.push_back(operand.expression);
      }
      if (step.action == Action::kScale) value.expression = expressions_.scale(task.rank, value.expression);
      if (step.action == Action::kReduce) value.expression = expressions_.reduce(operands, step.divisor);
      for (Cells target : targets) ranks_[task.rank].memory[target.begin + i] = value;
    }
  }

  void finish(Task task) {
    RankState& state = ranks_[task.rank];
    const Step& step = step_of(task);
    for (uint32_t i = 0; i < step.successors; ++i) {
      uint32_t next = schedule_of(task).successors[step.first_successor + i];
      if (--state.waits[task.block][next] == 0) runnable_.push_back({task.rank, task.block, next});
    }
    if (--state.steps_left[task.block] > 0) return;
    --state.open;
    open_blocks(task.rank);
  }

  const CallModel& call_;
  uint32_t window_;
  Expressions expressions_;
  std::vector<RankState> ranks_;
  std::vector<Task> runnable_;
  std::map<std::tuple<int, int, uint32_t, uint32_t>, Task> waiting_;
};

// What a collective that only moves data leaves in a rank's output.
std::vector<Value> moved_output(const CallModel& call, int rank) {
  const Shape& shape = call.ranks[rank].shape;
  std::vector<Value> values(call.ranks[rank].output.count);
  if (values.empty()) return values;
  if (shape.in_place && !shape.exchanges.empty()) {
    for (uint64_t i = 0; i < values.size(); ++i) values[i] = {rank, i};
  }
  auto put = [&](uint64_t to, int source, uint64_t from, uint64_t count) {
    for (uint64_t i = 0; i < count; ++i) values.at(to + i) = {source, from + i};
  };
  if (shape.collective == Collective::kBroadcast || shape.collective == Collective::kScatter) {
    put(0, shape.root, shape.collective == Collective::kScatter ? rank * shape.count : 0, shape.count);
    return values;
  }
  for (int peer = 0; peer < call.size(); ++peer) {
    if (shape.exchanges.empty()) {
      uint64_t from = shape.collective == Collective::kAllToAll ? rank * shape.count : 0;
      put(share_start(shape, peer), peer, from, share_of(shape, peer));
    } else {
      const Exchange& sent = call.ranks[peer].shape.exchanges[rank];
      put(shape.exchanges[peer].receive_offset, peer, sent.send_offset, sent.send_count);
    }
  }
  return values;
}

void check_sum(const Expression& sum, const Shape& shape, int ranks, bool rank_order) {
  std::vector<int> everyone(ranks);
  std::iota(everyone.begin(), everyone.end(), 0);
  std::vector<int> contributors = sum.ranks;
  std::ranges::sort(contributors);
  require(contributors == everyone, "a sum does not hold each rank once");
  require(!rank_order || (sum.ranks == everyone && sum.roundings <= 1), "a sum is not in rank order");
  require(sum.scaled == shape.premultiplied, "a sum is scaled wrongly");
  require(sum.divisor == static_cast<uint32_t>(shape.op == ReduceOp::kAvg ? ranks : 1), "a sum is divided wrongly");
}

int check_sums(const CallModel& call, const Machine& machine, int rank, bool rank_order) {
  const Shape& shape = call.ranks[rank].shape;
  uint64_t start = shape.collective == Collective::kReduceScatter ? share_start(shape, rank) : 0;
  int checked = kUnset;
  int roundings = 0;
  for (uint64_t i = 0; i < call.ranks[rank].output.count; ++i) {
    Value value = machine.output(rank, i);
    require(value.expression != kUnset && value.position == start + i, "element {} of rank {} is wrong", i, rank);
    require(shape.collective != Collective::kAllReduce || value == machine.output(0, i), "ranks differ in their bits");
    if (value.expression != checked) check_sum(machine.expressions()[value.expression], shape, call.size(), rank_order);
    checked = value.expression;
    roundings = std::max(roundings, machine.expressions()[checked].roundings);
  }
  return roundings;
}

}  // namespace

int check_results(const CallModel& call, uint32_t window, bool rank_order, std::mt19937& random) {
  Machine machine(call, window);
  machine.run(random);
  int roundings = 0;
  for (int rank = 0; rank < call.size(); ++rank) {
    if (reduces(call.ranks[rank].shape.collective)) {
      roundings = std::max(roundings, check_sums(call, machine, rank, rank_order));
      continue;
    }
    std::vector<Value> expected = moved_output(call, rank);
    for (uint64_t i = 0; i < expected.size(); ++i) {
      require(machine.output(rank, i) == expected[i], "element {} of rank {} is wrong", i, rank);
    }
  }
  return roundings;
}

}  // namespace sennit::test
