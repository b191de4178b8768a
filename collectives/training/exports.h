#pragma once

#include <cstdint>

#include "sennit.h"

// The planner for python/sennit/_planner.py, which mirrors these layouts. Nothing here is stable. Times are in seconds.
#pragma GCC visibility push(default)
extern "C" {

struct sennit_internal_plan_tensor {
  int64_t bytes;
  double ready;
  double forward;
  int32_t kind;
};

struct sennit_internal_plan_cost {
  double start;
  double per_byte;
  double latency;
};

struct sennit_internal_plan_request {
  const sennit_internal_plan_tensor* tensors;
  int64_t tensor_count;
  const sennit_internal_plan_cost* reduce_scatter;  // each of the three is NULL if the link lacks it
  const sennit_internal_plan_cost* all_gather;
  const sennit_internal_plan_cost* all_reduce;
  int64_t granule;
  double gap;
  double host;
  const char* scheme;
  bool preemptive;
  bool needs_norms;
};

struct sennit_internal_plan_score {
  const char* scheme;
  double step;
};

struct sennit_internal_plan_block {
  int64_t bundle;
  int64_t offset;
  int64_t bytes;
};

struct sennit_internal_plan_operation {
  const char* kind;
  int32_t block;
  int32_t priority;
};

struct sennit_internal_plan_result {
  const char* scheme;
  double step;
  const int32_t* bundle_of;  // one for each tensor
  const sennit_internal_plan_score* scores;
  int64_t score_count;
  const sennit_internal_plan_block* blocks;
  int64_t block_count;
  const sennit_internal_plan_operation* operations;
  int64_t operation_count;
};

// On success the caller owns *result, and frees it with sennit_internal_plan_free. On failure see sennit_last_error.
sennit_status sennit_internal_plan(const sennit_internal_plan_request* request, sennit_internal_plan_result** result);
void sennit_internal_plan_free(sennit_internal_plan_result* result);

// The step that an earlier plan for the same tensors takes at the request's times and costs. Schemes and scores are not
// read.
sennit_status sennit_internal_plan_step(const sennit_internal_plan_request* request,
                                        const sennit_internal_plan_result* earlier, double* step);

}  // extern "C"
#pragma GCC visibility pop
