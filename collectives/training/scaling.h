#pragma once

#include "collectives/training/profile.h"

// The scaling model: a profile's step on any number of ranks and any network. docs/predict.md gives its assumptions.
// It is a stand-in for OSF (WWW 2022), of which we had only the abstract.
namespace sennit::training {

enum class Trainer { kDdp, kSennit };

enum class Limit {
  kCompute,        // the network adds at most a twentieth
  kOverhead,       // the trainer's own work on the gradients adds more than the network does
  kBandwidth,      // the bytes take longer than the compute that could hide them
  kLateGradients,  // most of the wait is for gradients that are ready too late to be hidden
  kLatency,        // the starts of the operations cost more than their bytes
};

struct Prediction {
  Time step = 0;
  double scaling_factor = 1;  // the profile's step over this one
  Limit limit = Limit::kCompute;
  double enough_bandwidth = 0;  // from which the step is within 1% of that on an endlessly fast link; 0 on one rank
};

// From a profile that was timed while the overlap layer warmed up, takes out what this model charges for the layer.
void take_out_overlap_layer(Profile& profile);

// The share of its gradients' bytes that a script sends under sennit, where its sums are narrowed if they can be.
double share_sent(const Profile& profile, Wire wire);

// Both throw if a step would be too long to plan. The profile's step must be longer than 0.
Time predict_step(const Profile& profile, Trainer trainer, int ranks, const Network& network);
// This plans about ten times.
Prediction predict(const Profile& profile, Trainer trainer, int ranks, const Network& network);

}  // namespace sennit::training
