#pragma once

#include <optional>
#include <vector>

#include "collectives/training/network.h"
#include "collectives/training/problem.h"

// What the scaling model knows of a script: one step of it, less its waits for other ranks.
namespace sennit::training {

struct Gradient {
  Bytes bytes = 0;
  Time used = 0;   // its parameter's first use, from the start of forward
  Time ready = 0;  // from the start of backward
  int kind = 0;    // its type
  bool float32 = false;
};

// How DistributedDataParallel is set up. The defaults are PyTorch's.
struct DdpSettings {
  std::vector<Bytes> bucket_bytes = {1 << 20, 25 << 20};  // the last holds for all further buckets
  bool rebuilds_buckets = true;                           // not with find_unused_parameters
  bool copies_back = true;                                // not with gradient_as_bucket_view
};

// The passes under which the overlap layer can hide communication.
enum class Overlap {
  kNone,  // it leaves the model to DDP
  kBackward,
  kBoth,
};

struct Profile {
  std::vector<Gradient> gradients;  // in order of registration
  bool on_gpu = false;
  // A step's parts, in their order.
  Time forward = 0;
  Time backward = 0;
  Time before_update = 0;
  Time update = 0;
  Time after_update = 0;
  double copy_per_byte = 0;
  bool needs_norms = false;
  Overlap overlap = Overlap::kBoth;
  // Nothing for a script without DDP, whose backward then lacks the copies into DDP's buckets.
  std::optional<DdpSettings> ddp;
  std::optional<Measurement> link;

  Time step() const { return forward + backward + before_update + update + after_update; }
};

}  // namespace sennit::training
