#pragma once

#include <cstdint>
#include <optional>

#include "collectives/algorithms/team.h"
#include "collectives/plan.h"

namespace sennit::algorithms {

// Outside a ring, two ranks trade at most one message per direction in each half of a block.
enum Tag : uint32_t { kAnnounceTag, kInwardTag, kOutwardTag, kFirstRingTag };

// A set of steps to wait for.
enum class Ready : int32_t { kNow = 0 };

// Some memory, and the steps after which it may be used.
struct Data {
  Place place;
  uint64_t bytes = 0;
  Ready ready = Ready::kNow;

  Data slice(Extent extent) const { return {{place.space, place.offset + extent.offset}, extent.bytes, ready}; }
  Data after(Ready steps) const { return {place, bytes, steps}; }
};

inline Data input_at(Extent extent) { return {{Space::kInput, extent.offset}, extent.bytes}; }
inline Data output_at(Extent extent) { return {{Space::kOutput, extent.offset}, extent.bytes}; }

// What a message without bytes carries.
inline Data no_data(Ready after = Ready::kNow) { return {{}, 0, after}; }

// What a reduction is for.
struct Target {
  bool total = false;        // it completes the sum, so an average is divided here
  std::optional<Data> into;  // otherwise fresh scratch memory
  bool sent_on = false;      // all later readers use the returned Data, so it may be an echo
};

inline Target partial_sum() { return {false, std::nullopt, false}; }
inline Target total_into(Data into, bool sent_on = false) { return {true, into, sent_on}; }

// Writes one rank's schedule for one block. A step waits for the Data it is given, and `final` follows from who
// reads what. Input of a premultiplied call is scaled wherever it is used. A narrowed call is built as one on
// bfloat16, and what it sends from its buffers passes through scratch memory. One Builder per thread at a time.
class Builder {
 public:
  Builder(const Cluster& cluster, const Shape& shape, const Plan& plan, int rank, uint32_t block, Schedule& into);

  const Layout& layout() const { return cluster_.layout; }
  const Shape& shape() const { return shape_; }
  const Plan& plan() const { return plan_; }
  int rank() const { return rank_; }
  int size() const { return cluster_.size(); }
  uint32_t block() const { return block_; }
  uint64_t element_bytes() const { return size_of(narrowed() ? DataType::kBfloat16 : shape_.type); }
  Team everyone() const { return {size(), rank_, {}, {}}; }
  // A rank's place when all are listed host after host, and the team in that order.
  int position_of(int rank) const { return layout().hosts == 1 ? rank : layout().position_of[rank]; }
  Team everyone_by_host() const { return {size(), position_of(rank_), layout().by_host, {}}; }
  // The ranks of this host, and the ranks that have one place on every host.
  Team this_host() const;
  Team lane_across_hosts(int lane) const;

  // This block's piece of a buffer or a share of `count` elements.
  Extent piece_of(uint64_t count) const { return piece_at(count * element_bytes(), plan_.stride, block_); }

  // Messages without bytes make ranks wait for each other, so by default only block 0 has them.
  void keep_empty_messages(bool keep) { keeps_empty_ = keep; }

  // Sets what is added to the tags of later messages, so that a phase can be used twice.
  void add_to_tags(uint32_t base) { tag_base_ = base; }

  Data scratch(uint64_t bytes);
  Ready both(Ready first, Ready second);
  // The same set as a single step, for when many steps wait for many.
  Ready funnel(Ready steps);

  // `data` as it enters a reduction. Call it first only to use one result several times.
  Data scaled(Data data);

  Ready send(int peer, uint32_t tag, Data data);
  Data receive(int peer, uint32_t tag, Data into);
  Data copy(Data from, Data into);

  // Operands are added in order, and `reduce` uses them up.
  void add_operand(Data data);
  void receive_operand(int peer, uint32_t tag, uint64_t bytes);
  Data reduce(const Target& target);
  // In place of `reduce`, for operands that are ServerSets.
  Data tally(Data into);

  void finish();

 private:
  struct Workspace;

  bool narrowed() const { return plan_.coding == Coding::kNarrowed; }
  bool needs_scaling(Data data) const;
  Data sendable(Data data);
  Ready add_step(Action action, Data data);
  Ready add_message(Action action, int peer, uint32_t tag, Data data);
  void add_source(Data data);
  void wait_for(Ready steps, bool reads_output);

  const Cluster& cluster_;
  const Shape& shape_;
  const Plan& plan_;
  int rank_;
  uint32_t block_;
  Schedule& schedule_;
  Workspace& work_;
  bool keeps_empty_;
  uint32_t tag_base_ = 0;
  Data last_wide_;  // and its narrowed copy, which several sends may share
  Data last_narrowed_;
};

}  // namespace sennit::algorithms
