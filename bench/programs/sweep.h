// The one timing loop. sennit, its peers and the socket copy all run under it, so that they differ in nothing else.
#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "bench/programs/buffer.h"
#include "bench/programs/program.h"

namespace sennit::bench {

class Contender {
 public:
  Contender() = default;
  Contender(const Contender&) = delete;
  Contender& operator=(const Contender&) = delete;
  virtual ~Contender() = default;

  // The timed operation, blocking and out of place. The defaults below take it for a sum over all ranks.
  virtual void run(const float* input, float* output, uint64_t count) = 0;

  // The weight of a right output (see Buffer).
  virtual int output_weight(Place place) const { return sum_weight(place.size); }

  // The largest of all ranks' values, and thus a barrier.
  virtual float largest(Place place, float mine);
};

using Connect = std::function<std::unique_ptr<Contender>(Place)>;

// A program's main: prints {"bytes": ..., "us": ...} for each of --sizes. `flags` are the contender's own.
int run_sweep(int argc, char** argv, std::vector<Flag> flags, const Connect& connect);

}  // namespace sennit::bench
