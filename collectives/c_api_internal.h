// What the PyTorch backend needs beyond sennit.h. None of it is stable.
#pragma once

#include "sennit.h"

extern "C" {
#pragma GCC visibility push(default)

// As sennit_init_with_exchange, but all groups of a process that start this way share their connections and threads.
// `usual_interfaces`, unless NULL, is what NCCL_SOCKET_IFNAME counts as while it is unset.
sennit_status sennit_internal_init_shared(int rank, int size, sennit_exchange exchange, void* context,
                                          const char* usual_interfaces, sennit_group** group);

// Ends every open request, after which no buffer is in use. Unlike sennit_group_destroy, it may be called while other
// threads use the group, and open sends and receives fail only the ranks that wait for them.
sennit_status sennit_internal_leave(sennit_group* group);

// The group's next collective or release starts only when the collectives before it have ended, and later ones wait
// with it. Ranks need not agree on fences, except on those before releases.
sennit_status sennit_internal_fence(sennit_group* group);

// An all-reduce in place that adds in rank order, or with `held` not NULL a held one of a single block. It is a part of
// a sum of `sum_bytes`, or 0 if of none, and SENNIT_WIRE goes by that size, so that results do not depend on the cuts.
sennit_status sennit_internal_sum_in_rank_order(sennit_group* group, void* data, uint64_t count, sennit_type type,
                                                uint64_t sum_bytes, int priority, sennit_held** held,
                                                sennit_request** request);

// Receives the first message with this tag, from any other rank, that no receive is posted for. It fails when a rank
// dies, or when all others have left.
sennit_status sennit_internal_receive_any(sennit_group* group, void* output, uint64_t count, sennit_type type,
                                          uint32_t tag, sennit_request** request);

// `status` is a sennit_status, `failure` its cause or NULL, and `peer` the other end of a send or receive. It runs
// under the engine's lock, on any thread, so it must be brief and must not call sennit.
using sennit_internal_notice = void (*)(void* context, int status, const char* failure, int peer);

// Gives up the request. In place of its result, `notice` is called once when it ends, perhaps before this returns.
// `timeout` replaces the group's unless it is negative; 0 means for ever.
sennit_status sennit_internal_detach(sennit_request* request, double timeout, sennit_internal_notice notice,
                                     void* context);

// Drives progress until a notice has set `*done`, but for `seconds` at most.
sennit_status sennit_internal_wait(sennit_group* group, const bool* done, double seconds);

// Says that the caller will not wait soon, so that the background thread takes over at once.
sennit_status sennit_internal_hand_over(sennit_group* group);

// The calling thread's next operation, which must be this group's, takes device buffers and starts after the work that
// is in `stream` at that time, as sennit_all_reduce_on_stream does. That call uses this up, even if it fails. It may be
// any operation of sennit.h or of this file. Its end, a notice too, means that every stream sees the result.
// A send or receive on device buffers pairs only with one on device buffers. Each release of a held all-reduce on
// device buffers needs this too. A barrier ignores it. `device` is the GPU's ordinal, or -1 for that of the
// buffers or the stream. No context need be current: a default stream is then that of the GPU's primary context.
sennit_status sennit_internal_on_stream(sennit_group* group, int device, void* stream);

// How many of the group's ranks are on this rank's host, itself included.
int sennit_internal_ranks_on_host(const sennit_group* group);

// For a request that will be detached, in place of sennit_stream_wait. With SENNIT_GPU_WAIT=stream and device buffers,
// `*mark` names the request's end, good or bad, for the life of the process. Otherwise it is 0: wait on the host.
sennit_status sennit_internal_mark(sennit_request* request, uint64_t* mark);

// Holds `stream` until the end that `mark`, not 0, names. Returns at once. Any number of its GPU's streams may be held.
sennit_status sennit_internal_hold_stream(uint64_t mark, void* stream);

struct sennit_internal_piece {
  void* data;
  uint64_t bytes;
};

// Queue a kernel in `stream` that copies pieces of device memory end to end into `flat`, or back. They are no
// operations: the group, which must not have failed, only lends its kernels.
sennit_status sennit_internal_pack(sennit_group* group, int device, void* stream, const sennit_internal_piece* pieces,
                                   uint64_t count, void* flat);
sennit_status sennit_internal_unpack(sennit_group* group, int device, void* stream, const sennit_internal_piece* pieces,
                                     uint64_t count, const void* flat);

#pragma GCC visibility pop
}
