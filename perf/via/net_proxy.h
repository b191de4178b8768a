#pragma once

#include <map>
#include <memory>
#include <vector>

#include "perf/team.h"
#include "perf/via/exchange.h"
#include "perf/via/flow.h"

namespace sennit::perf {

// A rank's place in the team that swaps handles.
struct Seat {
  Team& team;
  int member;
  int rank;
  int ranks;
};

// Every collective over a net table: NCCL's ring and chains, and its point-to-point for the exchanges.
class NetProxy final : public Proxy {
 public:
  // Makes the connections that the program's collective needs. Every rank does so at once.
  NetProxy(Net& net, const Geometry& geometry, const Options& options, const Seat& seat, Job& job);

  void begin(const Call& call) override;
  bool progress() override;
  bool done() const override { return open_flows_ == 0 && round_ >= rounds_; }

 private:
  using Pipes = std::vector<std::unique_ptr<Pipe>>;  // one per channel

  bool linked(int from, int to) const;
  void connect_shifted(int distance, int channel, const Seat& seat, Patience patience);

  Flow& open_flow(Pipe* from, Pipe* to, uint64_t slot_bytes);
  void begin_round();
  void add_message(const Pipes& pipes, Step whole);

  Net& net_;
  Geometry geometry_;
  const Options& options_;
  int ranks_;
  std::map<int, Pipes> from_;
  std::map<int, Pipes> to_;

  Call call_;
  Arithmetic arithmetic_;
  std::vector<Flow> flows_;
  size_t open_flows_ = 0;
  int round_ = 0;
  int rounds_ = 0;
  Round planned_;
};

}  // namespace sennit::perf
