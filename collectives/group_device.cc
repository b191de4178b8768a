// What a group does for calls on device buffers. CUDA is called here only on the caller's thread, without the lock.
#include "base/log.h"
#include "collectives/device/buffers.h"
#include "collectives/device/gpu.h"
#include "collectives/device/marks.h"
#include "collectives/group.h"

namespace sennit {
namespace {

// The one GPU that a call names, if it names any.
std::optional<int> ordinal_among(std::optional<int> given, const std::optional<device::Allocation>& input,
                                 const std::optional<device::Allocation>& output) {
  if (input && output && input->ordinal != output->ordinal) {
    fail(Fault::kInvalidArgument, "the input is on GPU {} and the output on GPU {}; put both on one GPU",
         input->ordinal, output->ordinal);
  }
  const std::optional<device::Allocation>& either = input ? input : output;
  if (!either) return given;
  if (given && *given != either->ordinal) {
    fail(Fault::kInvalidArgument, "the call names GPU {}, but its buffers are on GPU {}", *given, either->ordinal);
  }
  return either->ordinal;
}

void require_context(const device::Gpu& gpu, cuda::Context context) {
  if (gpu.context() == context) return;
  int ordinal = device::ordinal_of(context);
  fail(Fault::kInvalidArgument, "this group works on GPU {}, and the call is {}; use a group of its own for that",
       gpu.ordinal(), ordinal != gpu.ordinal() ? text("on GPU {}", ordinal) : "in another CUDA context");
}

void log_failure(void* /*context*/, int /*fault*/, const char* failure, int /*peer*/) {
  if (failure != nullptr) log(LogLevel::kWarn, "a stream has gone on without its result: {}", failure);
}

// Loading a kernel at its first launch waits for a held stream, and keeps out the copies that would let that stream go.
bool may_hold_streams() {
  static const bool kEager = [] {
    int mode = 0;
    if (cuda::driver().cuModuleGetLoadingMode.attempt(&mode) == cuda::kSuccess && mode == cuda::kEagerLoading) {
      return true;
    }
    log(LogLevel::kWarn,
        "CUDA loads kernels lazily, which can deadlock with SENNIT_GPU_WAIT=stream, so the host waits instead; start "
        "the process with CUDA_MODULE_LOADING=EAGER");
    return false;
  }();
  return kEager;
}

}  // namespace

device::Gpu* Group::gpu_if_healthy() {
  net::Endpoint::Lock lock = endpoint().lock();
  require_health();
  return scheduler_.gpu();
}

device::Gpu& Group::use_gpu(cuda::Context context) {
  device::Gpu* gpu = gpu_if_healthy();
  if (gpu == nullptr) {
    device::Gpu& loaded = engine_->gpu(context);
    net::Endpoint::Lock lock = endpoint().lock();
    if (scheduler_.gpu() == nullptr) scheduler_.use(loaded);
    gpu = scheduler_.gpu();
  }
  require_context(*gpu, context);
  return *gpu;
}

void Group::put_on_stream(Call& call, cuda::Stream stream, std::optional<int> ordinal) {
  const device::Gpu* known = gpu_if_healthy();
  Extents extents = extents_of(call.shape, rank(), size());
  check_buffers(call, extents);
  try {
    std::optional<device::Allocation> input = device::examine(call.input, extents.input, "input");
    std::optional<device::Allocation> output = device::examine(call.output, extents.output, "output");
    ordinal = ordinal_among(ordinal, input, output);
    if (!ordinal && known != nullptr) ordinal = known->ordinal();
    device::Gpu& gpu = use_gpu(device::context_of(stream, ordinal));

    cuda::ContextScope scope(gpu.context());
    auto access = std::make_shared<device::Access>();
    if (input && roster_.any_takes_gpu_memory()) access->input.pinned = gpu.pins().find_or_pin(*input);
    if (output && roster_.any_takes_gpu_memory()) access->output.pinned = gpu.pins().find_or_pin(*output);
    access->start = gpu.worker().record(stream);
    call.device = std::move(access);
    call.shape.on_device = true;
  } catch (...) {
    Error error = current_error();
    if (error.fault() == Fault::kInvalidArgument) throw;
    // The others would wait for this rank for ever.
    net::Endpoint::Lock lock = endpoint().lock();
    fail_everywhere({error.fault(), text("rank {} cannot use its GPU: {}", rank(), error.what())}, rank());
    endpoint().flush();
    require_health();
  }
}

uint64_t Group::mark(Operation* operation) {
  if (!operation->shape.on_device || endpoint().settings().gpu_wait != GpuWait::kStream) return 0;
  if (!may_hold_streams()) return 0;
  net::Endpoint::Lock lock = endpoint().lock();
  if (operation->mark == 0) operation->mark = device::marks::take(scheduler_.gpu()->ordinal());
  uint64_t mark = operation->mark;
  if (operation->done) operation->pass_mark();
  return mark;
}

void Group::wait_in_stream(Operation* operation, cuda::Stream stream) {
  uint64_t end = operation->has_ended() ? 0 : mark(operation);
  if (end == 0) return wait(operation);
  try {
    device::marks::hold(stream, end);
  } catch (const Error& error) {
    if (error.fault() == Fault::kInvalidArgument) throw;
    static std::atomic<bool> warned{false};
    if (!warned.exchange(true)) log(LogLevel::kWarn, "cannot hold a stream, so the host waits: {}", error.what());
    return wait(operation);
  }
  detach(operation, {log_failure, nullptr}, std::nullopt);
  hand_over();
}

// The GPU's work may be behind a held stream, so here the streams do not wait for it to drain.
void Group::on_stalled(const Error& error) {
  log(LogLevel::kWarn, "{}", error.what());
  fail_everywhere({error.fault(), text("rank {}: {}", rank(), error.what())}, rank());
  for (Operation* operation = operations_.first(); operation != nullptr; operation = operations_.after(*operation)) {
    operation->pass_mark();
  }
}

}  // namespace sennit
