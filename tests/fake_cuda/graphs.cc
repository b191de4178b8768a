// Capture of one stream into a graph, and what a capture forbids meanwhile.
#include <utility>

#include "tests/fake_cuda/gpu.h"

namespace fake_cuda {
namespace {

thread_local int capture_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;

}  // namespace

void forbid_during_capture() {
  if (capture_mode == CU_STREAM_CAPTURE_MODE_RELAXED) return;
  for (auto& [stream, capture] : gpu().captures) {
    bool own = capture.thread == std::this_thread::get_id() && capture.mode != CU_STREAM_CAPTURE_MODE_RELAXED;
    bool global = capture_mode == CU_STREAM_CAPTURE_MODE_GLOBAL && capture.mode == CU_STREAM_CAPTURE_MODE_GLOBAL;
    if (!own && !global) continue;
    capture.invalid = true;
    refuse(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
  }
}

int cuThreadExchangeStreamCaptureMode(int* mode) {
  return call("cuThreadExchangeStreamCaptureMode", Needs::kDriver, [&] { std::swap(*mode, capture_mode); });
}

int cuStreamIsCapturing(void* handle, int* status) {
  return call("cuStreamIsCapturing", [&] {
    auto capture = gpu().captures.find(stream_named(handle));
    *status = CU_STREAM_CAPTURE_STATUS_NONE;
    if (capture == gpu().captures.end()) return;
    *status = capture->second.invalid ? CU_STREAM_CAPTURE_STATUS_INVALIDATED : CU_STREAM_CAPTURE_STATUS_ACTIVE;
  });
}

int cuStreamBeginCapture_v2(void* handle, int mode) {
  return call("cuStreamBeginCapture", [&] {
    std::shared_ptr<Stream> stream = stream_for_work(handle);
    require(stream != stream->context->legacy, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    require(gpu().captures.emplace(stream, Capture{{}, std::this_thread::get_id(), mode}).second,
            CUDA_ERROR_ILLEGAL_STATE);
  });
}

int cuStreamEndCapture(void* handle, void** graph) {
  return call("cuStreamEndCapture", [&] {
    auto ended = gpu().captures.extract(stream_named(handle));
    *graph = nullptr;
    require(!ended.empty(), CUDA_ERROR_ILLEGAL_STATE);
    require(!ended.mapped().invalid, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
    *graph = gpu().graphs.add(Graph{ended.key()->context, std::move(ended.mapped().tasks)});
  });
}

int cuGraphInstantiateWithFlags(void** executable, void* graph, unsigned long long /*flags*/) {
  return call("cuGraphInstantiateWithFlags", [&] { *executable = gpu().executables.add(*gpu().graphs.at(graph)); });
}

int cuGraphLaunch(void* executable, void* handle) {
  return call("cuGraphLaunch", [&] {
    std::shared_ptr<Graph> graph = gpu().executables.at(executable);
    std::shared_ptr<Stream> stream = stream_for_work(handle);
    if (graph->context != stream->context) misuse(CUDA_ERROR_INVALID_VALUE, "the graph is of another context");
    for (const Task& task : graph->tasks) submit(stream, task);
  });
}

int cuGraphExecDestroy(void* executable) {
  return call("cuGraphExecDestroy", Needs::kDriver, [&] { gpu().executables.take(executable); });
}

int cuGraphDestroy(void* graph) {
  return call("cuGraphDestroy", Needs::kDriver, [&] { gpu().graphs.take(graph); });
}

}  // namespace fake_cuda
