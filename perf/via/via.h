#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "base/clock.h"
#include "perf/collective.h"
#include "perf/job.h"
#include "perf/options.h"

namespace sennit::perf {

// One thread's ranks, numbered by `slot` from 0, with their memory. Only that thread uses it.
class Lane {
 public:
  Lane() = default;
  Lane(const Lane&) = delete;
  Lane& operator=(const Lane&) = delete;
  virtual ~Lane() = default;

  // The memory lasts as long as the lane.
  virtual std::byte* allocate(int slot, uint64_t bytes) = 0;
  // Called once, when everything is allocated.
  virtual void register_memory() {}

  // These three have ended when they return.
  virtual void zero(int slot, std::byte* memory, uint64_t bytes) = 0;
  virtual void write(int slot, std::byte* memory, std::span<const std::byte> data) = 0;
  virtual void read(int slot, const std::byte* memory, std::span<std::byte> data) = 0;

  // Starts one operation, given as a call per slot. Operations that share memory run in order.
  virtual void start(std::span<const Call> calls) = 0;
  // Waits for all that was started.
  virtual void wait() = 0;
  virtual void run(std::span<const Call> calls) {
    start(calls);
    wait();
  }

  // Brackets operations that may be issued as one.
  virtual void begin_batch() {}
  virtual void end_batch() {}

  // A mark notes when everything started before it has ended. They can be read after wait().
  virtual void reserve_marks(size_t count) = 0;
  virtual void mark(size_t index) = 0;
  virtual double seconds_between(size_t earlier, size_t later) = 0;

  // CUDA graphs, which settle_options allows only with NCCL.
  virtual void begin_capture() { stop(Exit::kUnavailable, "-G needs --via nccl"); }
  virtual void end_capture() {}
  virtual void replay() {}
};

// For paths whose operations end on the host: a mark waits, and reads the clock.
template <class Base>
class ClockedLane : public Base {
 public:
  using Base::Base;

  void reserve_marks(size_t count) final { marks_.resize(count); }
  void mark(size_t index) final {
    this->wait();
    marks_[index] = Clock::now();
  }
  double seconds_between(size_t earlier, size_t later) final { return to_seconds(marks_[later] - marks_[earlier]); }

 private:
  std::vector<Time> marks_;
};

struct Device {
  int index = 0;
  std::string bus = "0000:00:00";
  std::string name;
};

// What a program drives, for all ranks of this process. Constructing one involves no other process.
class Via {
 public:
  Via() = default;
  Via(const Via&) = delete;
  Via& operator=(const Via&) = delete;
  virtual ~Via() = default;

  // For the header.
  virtual std::string description() const = 0;
  // What must be equal on all ranks, beyond the options.
  virtual std::vector<std::string> shared_terms() const { return {}; }
  virtual int nccl_version() const { return 0; }
  virtual Device device(int local_rank) const = 0;
  // Whether SENNIT_WIRE can change this path's results.
  virtual bool may_narrow() const { return false; }
  virtual bool has_float8() const { return true; }

  // The memory that one rank may use for its two buffers together.
  virtual uint64_t memory_per_rank() const = 0;
  // The most device memory in use on any of this process's GPUs.
  virtual int64_t device_memory_used() const { return 0; }

  // Whether an exchange that is never checked in place may still be run with one buffer for both sides.
  virtual bool exchanges_in_place() const { return false; }

  // Joins this process's ranks to the others. Every process calls it.
  virtual void connect() = 0;
  virtual std::unique_ptr<Lane> open_lane(int thread) = 0;
};

std::unique_ptr<Via> make_engine_via(const Options& options, Job& job);
std::unique_ptr<Via> make_table_via(const Options& options, Job& job);
std::unique_ptr<Via> make_nccl_via(const Options& options, Job& job);

// NCCL where there is a GPU and host buffers were not asked for, else the engine. It may start CUDA, which does not
// survive a fork.
ViaKind default_via(const Options& options);

// NCCL refuses two ranks of a node on one GPU. If those of --ranks must share, this makes the process a node of its
// own.
void separate_if_sharing_gpus(const Options& options, int process);

}  // namespace sennit::perf
