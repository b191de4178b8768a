#pragma once

#include <cstdint>

#include "sennit.h"

// The planner for python/sennit/_pipeline/planner.py, which mirrors these layouts. Nothing here is stable. problem.h
// explains the fields. On failure see sennit_last_error.
#pragma GCC visibility push(default)
extern "C" {

struct sennit_internal_pipeline_layer {
  double forward;
  double backward;
  int64_t saved;
  int64_t input;
  int64_t weights;
  int64_t boundary;
};

struct sennit_internal_pipeline_device {
  int64_t memory;
  double slowness;
  double swap_bandwidth;
};

struct sennit_internal_pipeline_problem {
  const sennit_internal_pipeline_layer* layers;
  const sennit_internal_pipeline_device* devices;
  int32_t layer_count;
  int32_t stage_count;
  int32_t microbatches;
  double link_bandwidth;
};

struct sennit_internal_pipeline_stage {
  double time;
  int64_t memory;
};

// `cuts` has one entry more than there are stages, and `modes` one of the letters K, R and S for each layer.
sennit_status sennit_internal_pipeline_plan(const sennit_internal_pipeline_problem* request, int32_t* cuts,
                                            char* modes);
sennit_status sennit_internal_pipeline_assess(const sennit_internal_pipeline_problem* request, const int32_t* cuts,
                                              const char* modes, sennit_internal_pipeline_stage* stages, double* step);

}  // extern "C"
#pragma GCC visibility pop
