#pragma once

#include <cstdint>

#include "perf/collective.h"

namespace sennit::perf {

// NCCL cuts each connection's buffer into this many steps.
inline constexpr uint64_t kSteps = 8;

// What NCCL's variables make of a communicator's channels.
struct Geometry {
  int channels = 2;
  uint64_t buffer_bytes = uint64_t{4} << 20;
  int first_device = 0;
  int devices = 1;

  uint64_t step_bytes() const { return buffer_bytes / kSteps; }
  int device_of(int channel) const { return (first_device + channel) % devices; }
};

constexpr uint64_t divide_up(uint64_t value, uint64_t divisor) { return (value + divisor - 1) / divisor; }

// Plays NCCL's kernel and proxy thread for one rank. It runs one operation at a time, as a stream does.
class Proxy {
 public:
  Proxy() = default;
  Proxy(const Proxy&) = delete;
  Proxy& operator=(const Proxy&) = delete;
  virtual ~Proxy() = default;

  virtual void begin(const Call& call) = 0;
  // Never blocks. Returns whether anything moved.
  virtual bool progress() = 0;
  virtual bool done() const = 0;
};

}  // namespace sennit::perf
