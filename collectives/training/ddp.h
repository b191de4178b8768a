#pragma once

#include <vector>

#include "collectives/training/profile.h"

// A step under plain DistributedDataParallel.
namespace sennit::training {

// The buckets after the first step, in launch order, each as one tensor.
//
// Gradients join a bucket of their kind in order of readiness, and the one that reaches the limit is its last. Each
// kind goes through the limits by itself. If DDP does not rebuild its buckets, they are filled in order of registration
// and launched in reverse.
std::vector<Tensor> ddp_buckets(const Profile& profile);

// Each bucket is summed once it and all before it are ready. After backward each is copied back as it arrives, and only
// then does the script go on. Throws if `check` would.
Time ddp_step(const Profile& profile, const Link& link);

}  // namespace sennit::training
