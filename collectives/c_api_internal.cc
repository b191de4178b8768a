#include "collectives/c_api_internal.h"

#include "collectives/c_api.h"

using namespace sennit;
using namespace sennit::c_api;

namespace {

Group& member_of(sennit_group* group) { return *required(group, "group")->member; }

Call call_into(Collective collective, void* output, uint64_t count, sennit_type type) {
  Call call;
  call.shape.collective = collective;
  call.shape.type = checked_type(type);
  call.shape.count = count;
  call.output = output;
  return call;
}

}  // namespace

sennit_status sennit_internal_leave(sennit_group* group) {
  return guarded([&] { member_of(group).leave(); });
}

sennit_status sennit_internal_fence(sennit_group* group) {
  return guarded([&] { member_of(group).fence(); });
}

sennit_status sennit_internal_sum_in_rank_order(sennit_group* group, void* data, uint64_t count, sennit_type type,
                                                uint64_t sum_bytes, int priority, sennit_held** held,
                                                sennit_request** request) {
  return guarded([&] {
    std::optional<OnStream> on = take_stream();
    *required(request, "request") = nullptr;
    Call call = call_into(Collective::kAllReduce, data, count, type);
    call.shape.sum_bytes = sum_bytes;
    call.input = data;
    call.priority = priority;
    if (on) on->apply(member_of(group), call);
    if (held == nullptr) {
      *request = handle_of(member_of(group).post(call, true));
      return;
    }
    auto [blocks, reduction] = member_of(group).hold(call, 0);
    *held = reinterpret_cast<sennit_held*>(blocks);
    *request = handle_of(reduction);
  });
}

sennit_status sennit_internal_receive_any(sennit_group* group, void* output, uint64_t count, sennit_type type,
                                          uint32_t tag, sennit_request** request) {
  return guarded([&] {
    std::optional<OnStream> on = take_stream();
    *required(request, "request") = nullptr;
    Call call = call_into(Collective::kReceive, output, count, type);
    call.tag = tag;
    if (on) on->apply(member_of(group), call);
    *request = handle_of(member_of(group).post_from_any(call));
  });
}

sennit_status sennit_internal_detach(sennit_request* request, double timeout, sennit_internal_notice notice,
                                     void* context) {
  return guarded([&] {
    Operation* operation = operation_of(request);
    std::optional<Duration> own;
    if (timeout >= 0) own = checked_timeout(timeout).value_or(Operation::kNoTimeout);
    group_of(*operation).detach(operation, {required(notice, "notice"), context}, own);
  });
}

sennit_status sennit_internal_wait(sennit_group* group, const bool* done, double seconds) {
  return guarded([&] {
    Duration limit = seconds > 0 ? checked_timeout(seconds).value_or(std::chrono::hours(24)) : Duration();
    member_of(group).wait_until(*required(done, "done"), Clock::now() + limit);
  });
}

sennit_status sennit_internal_hand_over(sennit_group* group) {
  return guarded([&] { member_of(group).hand_over(); });
}
