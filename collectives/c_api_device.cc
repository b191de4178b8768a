// The C API's forms for device buffers. Each is the ordinary call, after a note of the stream.
#include "collectives/c_api.h"
#include "collectives/c_api_internal.h"
#include "collectives/device/marks.h"

namespace sennit::c_api {
namespace {

thread_local std::optional<OnStream> next_stream;

template <class Start>
sennit_status on_stream(sennit_group* group, void* stream, sennit_request** request, const Start& start) {
  if (request != nullptr) *request = nullptr;
  sennit_status status = sennit_internal_on_stream(group, -1, stream);
  return status == SENNIT_OK ? start() : status;
}

}  // namespace

std::optional<OnStream> take_noted_stream() { return std::exchange(next_stream, std::nullopt); }

void OnStream::apply(Group& to, Call& call) const {
  if (group != &to) fail(Fault::kInvalidArgument, "sennit_internal_on_stream was called for another group");
  if (call.shape.collective != Collective::kBarrier) to.put_on_stream(call, stream, ordinal);
}

}  // namespace sennit::c_api

using namespace sennit;
using namespace sennit::c_api;

sennit_status sennit_internal_on_stream(sennit_group* group, int device, void* stream) {
  return guarded([&] {
    if (device < -1) fail(Fault::kInvalidArgument, "there is no GPU {}", device);
    next_stream = {required(group, "group")->member.get(), static_cast<cuda::Stream>(stream),
                   device >= 0 ? std::optional(device) : std::nullopt};
    streams_are_used.store(true, std::memory_order_relaxed);
  });
}

sennit_status sennit_all_reduce_on_stream(sennit_group* group, const void* input, void* output, uint64_t count,
                                          sennit_type type, sennit_op op, int priority, void* stream,
                                          sennit_request** request) {
  return on_stream(group, stream, request,
                   [&] { return sennit_all_reduce(group, input, output, count, type, op, priority, request); });
}

sennit_status sennit_reduce_scatter_on_stream(sennit_group* group, const void* input, void* output, uint64_t share,
                                              sennit_type type, sennit_op op, int priority, void* stream,
                                              sennit_request** request) {
  return on_stream(group, stream, request,
                   [&] { return sennit_reduce_scatter(group, input, output, share, type, op, priority, request); });
}

sennit_status sennit_all_gather_on_stream(sennit_group* group, const void* input, void* output, uint64_t share,
                                          sennit_type type, int priority, void* stream, sennit_request** request) {
  return on_stream(group, stream, request,
                   [&] { return sennit_all_gather(group, input, output, share, type, priority, request); });
}

sennit_status sennit_stream_wait(sennit_request* request, void* stream) {
  return guarded([&] {
    Operation* operation = operation_of(request);
    group_of(*operation).wait_in_stream(operation, static_cast<cuda::Stream>(stream));
  });
}

sennit_status sennit_internal_mark(sennit_request* request, uint64_t* mark) {
  return guarded([&] {
    *required(mark, "mark") = 0;
    Operation* operation = operation_of(request);
    *mark = group_of(*operation).mark(operation);
  });
}

sennit_status sennit_internal_hold_stream(uint64_t mark, void* stream) {
  return guarded([&] { device::marks::hold(static_cast<cuda::Stream>(stream), mark); });
}

int sennit_internal_ranks_on_host(const sennit_group* group) {
  return group != nullptr ? group->member->ranks_on_host() : -1;
}
