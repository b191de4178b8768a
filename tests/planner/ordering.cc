// Works out which steps must precede which, across all ranks. A send precedes its receive, but may be done before that
// has started, which is the weakest order that a transport gives.
#include <bitset>
#include <map>
#include <tuple>

#include "tests/planner/model.h"

namespace sennit::test {
namespace {

using RankSet = std::bitset<256>;

struct Node {
  int rank = 0;
  const Step* step = nullptr;
  std::vector<size_t> next;
  uint32_t waits = 0;
  std::vector<uint64_t> past;  // a bit per node
  RankSet heard;               // the ranks that have a step in `past`, and this one
};

struct Access {
  size_t node;
  Cells cells;
  bool writes;
};

class BlockOrder {
 public:
  BlockOrder(const CallModel& call, uint32_t block) : call_(call), block_(block) {
    for (int rank = 0; rank < call.size(); ++rank) add_rank(rank);
    link_messages();
    propagate();
  }

  std::vector<std::vector<Access>> accesses_by_rank() const {
    std::vector<std::vector<Access>> accesses(call_.size());
    for (size_t i = 0; i < nodes_.size(); ++i) {
      const Node& node = nodes_[i];
      for (Cells cells : call_.ranks[node.rank].reads(block_, *node.step))
        accesses[node.rank].push_back({i, cells, false});
      for (Cells cells : call_.ranks[node.rank].writes(block_, *node.step))
        accesses[node.rank].push_back({i, cells, true});
    }
    return accesses;
  }

  void check_pair(const Access& write, const Access& other) const {
    if (&write == &other || !write.cells.overlaps(other.cells)) return;
    const Node& writer = nodes_[write.node];
    if (write.node == other.node) {
      require(writer.step->action != Action::kCopy && !other.writes && write.cells.begin == other.cells.begin,
              "a step of rank {} overlaps its source", writer.rank);
      return;
    }
    bool written_first = precedes(write.node, other.node);
    require(written_first || precedes(other.node, write.node), "two steps of rank {} race", writer.rank);
    bool is_echo = write.cells.begin != call_.ranks[writer.rank].writes(block_, *writer.step).front().begin;
    require(!writer.step->final || is_echo || !written_first, "rank {} uses a final place again", writer.rank);
  }

  void check_no_early_finish() const {
    std::vector<RankSet> heard(call_.size());
    for (const Node& node : nodes_) heard[node.rank] |= node.heard;
    for (int rank = 0; rank < call_.size(); ++rank) {
      require(heard[rank].set(rank).count() == heard.size(), "rank {} can end before all have started", rank);
    }
  }

  // Grows the smallest set round each rank that sends nothing outside when it runs alone. If all such sets hold rank 0,
  // then of any two sides that run different plans, the one without rank 0 reaches the other.
  void check_disagreement_is_seen() const {
    for (int rank = 1; rank < call_.size(); ++rank) {
      RankSet side;
      side.set(rank);
      for (RankSet before; side != before && !side[0];) {
        before = side;
        for (const Node& node : nodes_) {
          if (node.step->action == Action::kSend && (node.heard & ~side).none()) side.set(node.step->peer);
        }
      }
      require(side[0], "rank {} can wait in silence with {} others", rank, side.count() - 1);
    }
  }

 private:
  bool precedes(size_t first, size_t second) const {
    return (nodes_[second].past[first / 64] >> (first % 64) & 1) != 0;
  }

  void link(size_t from, size_t to) {
    nodes_[from].next.push_back(to);
    ++nodes_[to].waits;
  }

  void add_rank(int rank) {
    if (block_ >= call_.ranks[rank].blocks.size()) return;
    const Schedule& schedule = call_.ranks[rank].blocks[block_];
    size_t first = nodes_.size();
    nodes_.resize(first + schedule.steps.size());
    for (size_t i = 0; i < schedule.steps.size(); ++i) {
      const Step& step = schedule.steps[i];
      nodes_[first + i].rank = rank;
      nodes_[first + i].step = &step;
      nodes_[first + i].heard.set(rank);
      for (uint32_t j = 0; j < step.successors; ++j)
        link(first + i, first + schedule.successors[step.first_successor + j]);
    }
  }

  void link_messages() {
    std::map<std::tuple<int, int, uint32_t>, size_t> sends;
    for (size_t i = 0; i < nodes_.size(); ++i) {
      const Step& step = *nodes_[i].step;
      if (step.action == Action::kSend) sends[{nodes_[i].rank, step.peer, step.tag}] = i;
    }
    for (size_t i = 0; i < nodes_.size(); ++i) {
      const Step& step = *nodes_[i].step;
      if (step.action != Action::kReceive) continue;
      auto send = sends.extract({step.peer, nodes_[i].rank, step.tag});
      require(!send.empty(), "rank {} waits for a message that rank {} never sends", nodes_[i].rank, step.peer);
      require(nodes_[send.mapped()].step->bytes == step.bytes, "a message has two sizes");
      link(send.mapped(), i);
    }
    require(sends.empty(), "a message is never received");
  }

  void propagate() {
    std::vector<size_t> order;
    for (size_t i = 0; i < nodes_.size(); ++i) {
      nodes_[i].past.resize(nodes_.size() / 64 + 1);
      if (nodes_[i].waits == 0) order.push_back(i);
    }
    for (size_t done = 0; done < order.size(); ++done) {
      size_t from = order[done];
      for (size_t to : nodes_[from].next) {
        Node& next = nodes_[to];
        for (size_t word = 0; word < next.past.size(); ++word) next.past[word] |= nodes_[from].past[word];
        next.past[from / 64] |= uint64_t{1} << (from % 64);
        next.heard |= nodes_[from].heard;
        if (--next.waits == 0) order.push_back(to);
      }
    }
    require(order.size() == nodes_.size(), "steps wait for each other in a cycle");
  }

  const CallModel& call_;
  uint32_t block_;
  std::vector<Node> nodes_;
};

// Blocks have no order, so a cell that one writes must be untouched by the others.
class CellUsers {
 public:
  void add(uint32_t block, const Access& access) {
    if (cells_.size() < access.cells.end()) cells_.resize(access.cells.end());
    for (uint64_t i = access.cells.begin; i < access.cells.end(); ++i) {
      Use& use = cells_[i];
      if (use.first_block < 0) use.first_block = block;
      use.written |= access.writes;
      require(!use.written || use.first_block == block, "blocks {} and {} race", use.first_block, block);
    }
  }

 private:
  struct Use {
    int64_t first_block = -1;
    bool written = false;
  };
  std::vector<Use> cells_;
};

}  // namespace

void check_ordering(const CallModel& call) {
  uint32_t blocks = 0;
  for (const RankModel& rank : call.ranks) blocks = std::max(blocks, rank.plan.blocks);
  std::vector<CellUsers> users(call.size());
  for (uint32_t block = 0; block < blocks; ++block) {
    BlockOrder order(call, block);
    if (block == 0) {
      order.check_no_early_finish();
      order.check_disagreement_is_seen();
    }
    std::vector<std::vector<Access>> accesses = order.accesses_by_rank();
    for (int rank = 0; rank < call.size(); ++rank) {
      for (const Access& access : accesses[rank]) {
        users[rank].add(block, access);
        if (!access.writes) continue;
        for (const Access& other : accesses[rank]) order.check_pair(access, other);
      }
    }
  }
}

}  // namespace sennit::test
