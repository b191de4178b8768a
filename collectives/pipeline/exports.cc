#include "collectives/pipeline/exports.h"

#include "collectives/c_api.h"
#include "collectives/pipeline/planner.h"

namespace sennit::pipeline {
namespace {

Problem problem_from(const sennit_internal_pipeline_problem& request) {
  Problem problem;
  for (int index = 0; index < request.layer_count; ++index) {
    const sennit_internal_pipeline_layer& layer = c_api::required(request.layers, "layers")[index];
    problem.layers.push_back({layer.forward, layer.backward, layer.saved, layer.input, layer.weights, layer.boundary});
  }
  for (int index = 0; index < request.stage_count; ++index) {
    const sennit_internal_pipeline_device& device = c_api::required(request.devices, "devices")[index];
    problem.devices.push_back({device.memory, device.slowness, device.swap_bandwidth});
  }
  problem.microbatches = request.microbatches;
  problem.link_bandwidth = request.link_bandwidth;
  return problem;
}

}  // namespace
}  // namespace sennit::pipeline

sennit_status sennit_internal_pipeline_plan(const sennit_internal_pipeline_problem* request, int32_t* cuts,
                                            char* modes) {
  using namespace sennit::pipeline;
  using sennit::c_api::required;
  return sennit::c_api::guarded([&] {
    required(modes, "modes");
    *required(cuts, "cuts") = 0;
    for (const Stage& stage : plan(problem_from(*required(request, "request"))).stages) {
      *++cuts = stage.slice.end;
      for (Mode mode : stage.modes) *modes++ = static_cast<char>(mode);
    }
  });
}

sennit_status sennit_internal_pipeline_assess(const sennit_internal_pipeline_problem* request, const int32_t* cuts,
                                              const char* modes, sennit_internal_pipeline_stage* stages, double* step) {
  using namespace sennit::pipeline;
  using sennit::c_api::required;
  return sennit::c_api::guarded([&] {
    const Problem problem = problem_from(*required(request, "request"));
    required(cuts, "cuts");
    required(stages, "stages");
    Modes given;
    for (char letter : std::string_view(required(modes, "modes"))) given.push_back(static_cast<Mode>(letter));
    const Plan assessed = assess(problem, Cuts(cuts, cuts + problem.stage_count() + 1), given);
    for (const Stage& stage : assessed.stages) *stages++ = {stage.time(), stage.memory};
    *required(step, "step") = assessed.step;
  });
}
