#include "tests/planner/model.h"

#include <algorithm>
#include <set>
#include <span>
#include <tuple>

namespace sennit::test {
namespace {

void place_buffers(RankModel& model, int rank, int ranks) {
  const Shape& shape = model.shape;
  bool is_root = rank == shape.root;
  uint64_t one = share_of(shape, rank);
  uint64_t all = share_start(shape, ranks);
  uint64_t in = one;
  uint64_t out = one;
  switch (shape.collective) {
    case Collective::kReduceScatter: in = all; break;
    case Collective::kAllGather: out = all; break;
    case Collective::kBroadcast: in = is_root ? one : 0; break;
    case Collective::kReduce: out = is_root ? one : 0; break;
    case Collective::kGather: out = is_root ? all : 0; break;
    case Collective::kScatter: in = is_root ? all : 0; break;
    case Collective::kAllToAll: in = out = all; break;
    default: break;
  }
  for (const Exchange& exchange : shape.exchanges) {
    in = std::max(in, exchange.send_offset + exchange.send_count);
    out = std::max(out, exchange.receive_offset + exchange.receive_count);
  }
  model.input = {0, in};
  model.output = {shape.in_place ? 0 : in, out};
  if (shape.in_place && in != out && std::min(in, out) > 0) {
    (in < out ? model.input : model.output).begin = share_start(shape, rank);
  }
}

void check_graph(const Schedule& schedule) {
  std::vector<uint32_t> waits(schedule.steps.size());
  for (const Step& step : schedule.steps) {
    for (uint32_t i = 0; i < step.successors; ++i) ++waits.at(schedule.successors.at(step.first_successor + i));
  }
  for (size_t i = 0; i < waits.size(); ++i) require(waits[i] == schedule.steps[i].waits_for, "step {} miscounts", i);
}

void check_single_reader(const Schedule& schedule, const Step& receive) {
  if (receive.place.space != Space::kScratch || receive.successors != 1) return;
  const Step& reader = schedule.steps[schedule.successors[receive.first_successor]];
  if (reader.action != Action::kReduce) return;
  auto overlaps = [&](Place place, uint64_t bytes) {
    return place.space == Space::kScratch && Cells{place.offset, bytes}.overlaps({receive.place.offset, receive.bytes});
  };
  int uses = 0;
  for (const Step& step : schedule.steps) {
    require(step.action != Action::kSend || !overlaps(step.place, step.bytes), "an operand is also sent");
    for (uint32_t i = 0; i < step.sources; ++i) {
      Place source = schedule.sources[step.first_source + i];
      if (!overlaps(source, step.bytes)) continue;
      require(&step == &reader && source.offset == receive.place.offset && step.bytes == receive.bytes,
              "an operand has a second reader, or is read in part");
      ++uses;
    }
  }
  require(uses == 1, "an operand is used {} times", uses);
}

// What the executor takes for granted about where float32 and bfloat16 lie.
void check_narrowed(const Schedule& schedule) {
  for (const Step& step : schedule.steps) {
    if (step.bytes == 0) continue;
    auto sources = std::span(schedule.sources).subspan(step.first_source, step.sources);
    auto wide = std::ranges::count_if(sources, [](Place source) { return source.space != Space::kScratch; });
    bool in_scratch = step.place.space == Space::kScratch;
    require(step.action != Action::kSend || in_scratch, "float32 is sent");
    require(step.action != Action::kReduce || (wide <= 1 && !(in_scratch && step.echoes)), "no kernel does this sum");
    require(step.action < Action::kScale || (wide == 1 && in_scratch), "a copy does not narrow");
  }
}

}  // namespace

uint64_t share_of(const Shape& shape, int rank) { return shape.shares.empty() ? shape.count : shape.shares[rank]; }

uint64_t share_start(const Shape& shape, int rank) {
  uint64_t start = 0;
  for (int before = 0; before < rank; ++before) start += share_of(shape, before);
  return start;
}

Cells RankModel::locate(uint32_t block, Place place, uint64_t bytes) const {
  if (bytes == 0) return {};
  uint64_t element = element_bytes();
  Cells buffer = scratch[block];
  if (place.space != Space::kScratch) buffer = place.space == Space::kInput ? input : output;
  require(place.offset % element == 0 && bytes % element == 0, "a step cuts an element");
  require(place.offset + bytes <= buffer.count * element, "a step leaves its buffer");
  return {buffer.begin + place.offset / element, bytes / element};
}

std::vector<Cells> RankModel::reads(uint32_t block, const Step& step) const {
  if (step.action == Action::kSend) return {locate(block, step.place, step.bytes)};
  std::vector<Cells> cells;
  cells.reserve(step.sources);
  for (uint32_t i = 0; i < step.sources; ++i) {
    cells.push_back(locate(block, blocks[block].sources.at(step.first_source + i), step.bytes));
  }
  return cells;
}

std::vector<Cells> RankModel::writes(uint32_t block, const Step& step) const {
  if (step.action == Action::kSend) return {};
  require(step.place.space != Space::kInput, "a step writes to the input");
  if (!step.echoes) return {locate(block, step.place, step.bytes)};
  require(step.echo.space == Space::kScratch && (plan.streaming || plan.coding == Coding::kNarrowed),
          "an echo is misplaced or needless");
  return {locate(block, step.place, step.bytes), locate(block, step.echo, step.bytes)};
}

CallModel::CallModel(const Cluster& cluster, const std::vector<Shape>& shapes, const std::vector<Plan>& plans)
    : ranks(shapes.size()) {
  for (int rank = 0; rank < size(); ++rank) {
    RankModel& model = ranks[rank];
    model.shape = shapes[rank];
    model.plan = plans[rank];
    place_buffers(model, rank, size());
    model.blocks.resize(model.plan.blocks);
    uint64_t next = std::max(model.input.end(), model.output.end());
    for (uint32_t block = 0; block < model.plan.blocks; ++block) {
      build_schedule(cluster, model.shape, model.plan, rank, block, model.blocks[block]);
      if (model.plan.coding == Coding::kNarrowed) check_narrowed(model.blocks[block]);
      model.scratch.push_back({next, model.blocks[block].scratch_bytes / model.element_bytes()});
      next = model.scratch.back().end();
    }
  }
}

void check_form(const Schedule& schedule, int rank, int ranks) {
  check_graph(schedule);
  std::set<std::tuple<Action, int, uint32_t>> messages;
  bool receiving = false;
  for (const Step& step : schedule.steps) {
    if (step.action != Action::kSend && step.action != Action::kReceive) {
      require(step.action == Action::kReduce ? step.sources >= 1 : step.sources == 1, "wrong count of sources");
      continue;
    }
    require(step.peer >= 0 && step.peer < ranks && step.peer != rank, "rank {} has peer {}", rank, step.peer);
    require(step.tag < 65535 && messages.emplace(step.action, step.peer, step.tag).second, "bad tag {}", step.tag);
    if (step.action == Action::kReceive) {
      receiving = true;
      check_single_reader(schedule, step);
    } else {
      require(!receiving || step.waits_for > 0 || step.bytes == 0, "data that is ready is sent after a receive");
    }
  }
}

}  // namespace sennit::test
