#pragma once

#include <array>
#include <vector>

#include "perf/via/arithmetic.h"
#include "perf/via/host.h"
#include "perf/via/net_proxy.h"
#include "perf/via/plugin.h"

namespace sennit::perf {

// All-reduce, all-gather and reduce-scatter over a CollNet table, as NCCL calls it with one rank per node.
// A collective is cut into steps of one chunk per channel, and each step makes one call per group of eight channels.
class CollNetProxy final : public Proxy {
 public:
  // Every rank connects at once.
  CollNetProxy(CollNet& collnet, const Geometry& geometry, const Seat& seat);
  ~CollNetProxy() override;

  void begin(const Call& call) override;
  bool progress() override;
  bool done() const override { return finished_ == calls_; }

 private:
  struct Group {
    std::array<void*, kSteps> requests{};
    uint64_t posted = 0;  // steps
    uint64_t finished = 0;
  };
  struct Range {
    uint64_t offset;
    uint64_t bytes;
  };

  // Where a call lies in the whole vector, without its padding, and this rank's share of that.
  Range range_of(uint64_t step, size_t group) const;
  Range share_of(Range range) const;
  CollNet::Window window_of(uint64_t step, size_t group) const;

  bool post_next();
  bool finish_oldest(size_t index);

  CollNet& collnet_;
  Geometry geometry_;
  HostBuffer staging_;
  void* comm_ = nullptr;
  std::vector<void*> memories_;  // for each channel, its sending and its receiving side

  Call call_;
  Arithmetic arithmetic_;
  uint64_t total_ = 0;
  uint64_t channels_ = 0;
  uint64_t chunk_ = 0;
  std::vector<Group> groups_;
  uint64_t first_step_ = 0;
  uint64_t calls_ = 0;
  uint64_t posted_ = 0;
  uint64_t finished_ = 0;
  bool refused_ = false;  // the next call is staged, and the plugin did not take it
};

}  // namespace sennit::perf
