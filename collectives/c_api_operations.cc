// The C API's operations. This is the latency path: only the uneven collectives allocate here, and nothing locks.
#include "collectives/c_api.h"

namespace sennit::c_api {
namespace {

Held* held_of(sennit_held* held) { return reinterpret_cast<Held*>(required(held, "held")); }
const Held* held_of(const sennit_held* held) { return reinterpret_cast<const Held*>(required(held, "held")); }

// A call as C gives it, unchecked.
struct Arguments {
  Collective collective = Collective::kBarrier;
  const void* input = nullptr;
  void* output = nullptr;
  uint64_t count = 0;
  sennit_type type = SENNIT_UINT8;
  sennit_op op = SENNIT_SUM;
  int root = 0;
  uint32_t tag = 0;
};

Call checked_call(const sennit_group* group, const Arguments& arguments, int priority) {
  required(group, "group");
  Call call;
  call.shape.collective = arguments.collective;
  call.shape.type = checked_type(arguments.type);
  call.shape.root = arguments.root;
  call.shape.count = arguments.count;
  call.input = arguments.input;
  call.output = arguments.output;
  call.priority = priority;
  call.tag = arguments.tag;
  if (arguments.op >= 0 && arguments.op < kReduceOpsWithBitwise) {
    call.shape.op = static_cast<ReduceOp>(arguments.op);
  } else {
    group->premul_sums.apply(arguments.op, call);
  }
  return call;
}

void hand_over_or_wait(Operation* operation, sennit_request** request, const std::optional<OnStream>& on = {}) {
  if (request != nullptr) {
    *request = handle_of(operation);
  } else if (on) {
    group_of(*operation).wait_in_stream(operation, on->stream);
  } else {
    group_of(*operation).wait(operation);
  }
}

// `complete` adds the arrays of an uneven collective to the shape, given the number of ranks.
template <class Complete>
sennit_status start(sennit_group* group, const Arguments& arguments, int priority, sennit_request** request,
                    const Complete& complete) {
  return guarded([&] {
    std::optional<OnStream> on = take_stream();
    if (request != nullptr) *request = nullptr;
    Call call = checked_call(group, arguments, priority);
    complete(call.shape, *group->member);
    if (on) on->apply(*group->member, call);
    if (request != nullptr || on) {
      hand_over_or_wait(group->member->post(call), request, on);
    } else {
      group->member->run(call);
    }
  });
}

sennit_status start(sennit_group* group, const Arguments& arguments, int priority, sennit_request** request) {
  return start(group, arguments, priority, request, [](Shape&, const Group&) {});
}

auto with_shares(const uint64_t* shares) {
  return [shares](Shape& shape, const Group& member) {
    required(shares, "shares");
    shape.shares.assign(shares, shares + member.size());
  };
}

}  // namespace
}  // namespace sennit::c_api

using namespace sennit;
using namespace sennit::c_api;
using enum Collective;

sennit_status sennit_all_reduce(sennit_group* group, const void* input, void* output, uint64_t count, sennit_type type,
                                sennit_op op, int priority, sennit_request** request) {
  return start(group, {kAllReduce, input, output, count, type, op}, priority, request);
}

sennit_status sennit_reduce_scatter(sennit_group* group, const void* input, void* output, uint64_t share,
                                    sennit_type type, sennit_op op, int priority, sennit_request** request) {
  return start(group, {kReduceScatter, input, output, share, type, op}, priority, request);
}

sennit_status sennit_reduce_scatter_v(sennit_group* group, const void* input, void* output, const uint64_t* shares,
                                      sennit_type type, sennit_op op, int priority, sennit_request** request) {
  return start(group, {kReduceScatter, input, output, 0, type, op}, priority, request, with_shares(shares));
}

sennit_status sennit_all_gather(sennit_group* group, const void* input, void* output, uint64_t share, sennit_type type,
                                int priority, sennit_request** request) {
  return start(group, {kAllGather, input, output, share, type}, priority, request);
}

sennit_status sennit_all_gather_v(sennit_group* group, const void* input, void* output, const uint64_t* shares,
                                  sennit_type type, int priority, sennit_request** request) {
  return start(group, {kAllGather, input, output, 0, type}, priority, request, with_shares(shares));
}

sennit_status sennit_broadcast(sennit_group* group, const void* input, void* output, uint64_t count, sennit_type type,
                               int root, int priority, sennit_request** request) {
  return start(group, {kBroadcast, input, output, count, type, SENNIT_SUM, root}, priority, request);
}

sennit_status sennit_reduce(sennit_group* group, const void* input, void* output, uint64_t count, sennit_type type,
                            sennit_op op, int root, int priority, sennit_request** request) {
  return start(group, {kReduce, input, output, count, type, op, root}, priority, request);
}

sennit_status sennit_gather(sennit_group* group, const void* input, void* output, uint64_t share, sennit_type type,
                            int root, int priority, sennit_request** request) {
  return start(group, {kGather, input, output, share, type, SENNIT_SUM, root}, priority, request);
}

sennit_status sennit_scatter(sennit_group* group, const void* input, void* output, uint64_t share, sennit_type type,
                             int root, int priority, sennit_request** request) {
  return start(group, {kScatter, input, output, share, type, SENNIT_SUM, root}, priority, request);
}

sennit_status sennit_all_to_all(sennit_group* group, const void* input, void* output, uint64_t share, sennit_type type,
                                int priority, sennit_request** request) {
  return start(group, {kAllToAll, input, output, share, type}, priority, request);
}

sennit_status sennit_all_to_all_v(sennit_group* group, const void* input, const uint64_t* input_counts,
                                  const uint64_t* input_offsets, void* output, const uint64_t* output_counts,
                                  const uint64_t* output_offsets, sennit_type type, int priority,
                                  sennit_request** request) {
  return start(group, {kAllToAll, input, output, 0, type}, priority, request, [&](Shape& shape, const Group& member) {
    required(input_counts, "input_counts");
    required(input_offsets, "input_offsets");
    required(output_counts, "output_counts");
    required(output_offsets, "output_offsets");
    shape.exchanges.resize(static_cast<size_t>(member.size()));
    for (size_t peer = 0; peer < shape.exchanges.size(); ++peer) {
      shape.exchanges[peer] = {input_offsets[peer], input_counts[peer], output_offsets[peer], output_counts[peer]};
    }
  });
}

sennit_status sennit_barrier(sennit_group* group, int priority, sennit_request** request) {
  return start(group, {kBarrier}, priority, request);
}

sennit_status sennit_send(sennit_group* group, const void* input, uint64_t count, sennit_type type, int peer,
                          uint32_t tag, int priority, sennit_request** request) {
  return start(group, {kSend, input, nullptr, count, type, SENNIT_SUM, peer, tag}, priority, request);
}

sennit_status sennit_receive(sennit_group* group, void* output, uint64_t count, sennit_type type, int peer,
                             uint32_t tag, int priority, sennit_request** request) {
  return start(group, {kReceive, nullptr, output, count, type, SENNIT_SUM, peer, tag}, priority, request);
}

sennit_status sennit_test(sennit_request* request, int* done) {
  return guarded([&] {
    *required(done, "done") = 1;  // a failure is an end too
    Operation* operation = operation_of(request);
    *done = group_of(*operation).test(operation) ? 1 : 0;
  });
}

sennit_status sennit_wait(sennit_request* request) {
  return guarded([&] { hand_over_or_wait(operation_of(request), nullptr); });
}

sennit_status sennit_all_reduce_held(sennit_group* group, const void* input, void* output, uint64_t count,
                                     sennit_type type, sennit_op op, uint64_t block_count, int priority,
                                     sennit_held** held, sennit_request** request) {
  return guarded([&] {
    std::optional<OnStream> on = take_stream();
    if (request != nullptr) *request = nullptr;
    *required(held, "held") = nullptr;
    Call call = checked_call(group, {kAllReduce, input, output, count, type, op}, priority);
    if (on) on->apply(*group->member, call);
    auto [blocks, reduction] = group->member->hold(call, block_count);
    hand_over_or_wait(reduction, request, on);
    *held = reinterpret_cast<sennit_held*>(blocks);
  });
}

uint64_t sennit_held_blocks(const sennit_held* held) { return held != nullptr ? blocks_of(*held_of(held)) : 0; }

sennit_status sennit_held_part(const sennit_held* held, uint64_t block, uint64_t* offset, uint64_t* count) {
  return guarded([&] {
    required(offset, "offset");
    required(count, "count");
    Range part = part_of(*held_of(held), block);
    *offset = part.offset;
    *count = part.count;
  });
}

sennit_status sennit_held_release(sennit_held* held, uint64_t block, int priority, sennit_request** request) {
  return guarded([&] {
    std::optional<OnStream> on = take_stream();
    if (request != nullptr) *request = nullptr;
    Held* blocks = held_of(held);
    Call call = gathering_of(*blocks, block, priority);
    if (on) on->apply(group_of(*blocks), call);
    hand_over_or_wait(group_of(*blocks).release(blocks, block, call), request, on);
  });
}
