/* sennit's collectives on host and CUDA memory. docs/c-api.md is the guide; link with -lsennit.
 *
 * Every function is thread-safe. All ranks of a group must start its collectives in the same order, with the same
 * counts, type, reduction and root. Counts are in elements. Buffers may have any alignment. */
#ifndef SENNIT_H
#define SENNIT_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

#define SENNIT_VERSION "0.1.0"

/* After SENNIT_INVALID_ARGUMENT nothing was started and the group works on. Any other failure of an operation ends
 * its group on every rank; all that is left to do with it is to collect its requests and destroy it. */
typedef enum sennit_status {
  SENNIT_OK = 0,
  SENNIT_INVALID_ARGUMENT = 1, /* a bad argument or setting */
  SENNIT_MISMATCH = 2,         /* ranks disagree on a call or a setting */
  SENNIT_PEER_LOST = 3,        /* a rank died, left or cannot be reached */
  SENNIT_TIMED_OUT = 4,        /* a rank was later than the timeout allows */
  SENNIT_ABORTED = 5,          /* a rank called sennit_group_abort */
  SENNIT_SYSTEM_ERROR = 6,
  SENNIT_INTERNAL_ERROR = 7
} sennit_status;

/* Types and reductions have NCCL's numbers. */
typedef int sennit_type;
enum {
  SENNIT_INT8 = 0,
  SENNIT_UINT8 = 1,
  SENNIT_INT32 = 2,
  SENNIT_UINT32 = 3,
  SENNIT_INT64 = 4,
  SENNIT_UINT64 = 5,
  SENNIT_FLOAT16 = 6,
  SENNIT_FLOAT32 = 7,
  SENNIT_FLOAT64 = 8,
  SENNIT_BFLOAT16 = 9,
  SENNIT_FLOAT8_E4M3 = 10,
  SENNIT_FLOAT8_E5M2 = 11
};

/* One of these, or a value from sennit_op_create_premul_sum. */
typedef int sennit_op;
enum { SENNIT_SUM = 0, SENNIT_PROD = 1, SENNIT_MAX = 2, SENNIT_MIN = 3, SENNIT_AVG = 4 };
/* Bitwise, for integer types. NCCL has none. */
enum { SENNIT_BAND = 5, SENNIT_BOR = 6, SENNIT_BXOR = 7 };

typedef struct sennit_group sennit_group;
typedef struct sennit_request sennit_request;
typedef struct sennit_held sennit_held;

/* The version of the loaded library. */
const char* sennit_version(void);

/* The cause of this thread's latest failure, or "". Valid until its next failure. */
const char* sennit_last_error(void);

/* ---- Groups. The three ways to start block until every rank has come. ---- */

/* Rank, size and rendezvous come from torchrun, mpirun or srun. Without a launcher the group has one rank. */
sennit_status sennit_init_from_environment(sennit_group** group);

/* Rank 0 listens at `rendezvous`, "HOST:PORT", until the others have come. */
sennit_status sennit_init(int rank, int size, const char* rendezvous, sennit_group** group);

/* An all-gather of the caller's: puts each rank's `bytes` at `all + rank * bytes`, and returns 0 on success.
 * What it carries admits its holder to the job. */
typedef int (*sennit_exchange)(void* context, const void* mine, size_t bytes, void* all);
sennit_status sennit_init_with_exchange(int rank, int size, sennit_exchange exchange, void* context,
                                        sennit_group** group);

/* A blocking collective. Ranks of one colour form a group, ordered by key, that shares its parent's connections and
 * may outlive it. A negative colour gives NULL. */
sennit_status sennit_group_split(sennit_group* parent, int color, int key, sennit_group** group);

/* These two give -1 for NULL. */
int sennit_group_rank(const sennit_group* group);
int sennit_group_size(const sennit_group* group);

/* How long an operation may wait for a living rank, in place of SENNIT_TIMEOUT. 0 means for ever. */
sennit_status sennit_group_set_timeout(sennit_group* group, double seconds);

/* Fails the group on every rank, with no help from them. On return no buffer is in use. */
sennit_status sennit_group_abort(sennit_group* group, const char* reason);

/* Not a collective. Cancels and frees the group's requests; no other thread may be using it. Accepts NULL. */
void sennit_group_destroy(sennit_group* group);

/* A sum for which this rank first multiplies its input by `*factor`, one element of `type`. Local to the group. */
sennit_status sennit_op_create_premul_sum(sennit_group* group, const void* factor, sennit_type type, sennit_op* op);
sennit_status sennit_op_destroy(sennit_group* group, sennit_op op);

/* ---- Operations.
 * Each returns at once with a request, and goes on in the background; with `request` NULL it blocks instead.
 * Operations of a group run concurrently and end in any order, so none may write what another uses.
 * A higher `priority` overtakes lower ones in mid-transfer; 0 is the usual value.
 * In place means equal pointers, or the smaller buffer being this rank's part of the larger. Any other overlap is an
 * error. Arrays of counts have one entry per rank, and are copied. ---- */

sennit_status sennit_all_reduce(sennit_group* group, const void* input, void* output, uint64_t count, sennit_type type,
                                sennit_op op, int priority, sennit_request** request);

/* `input` holds every rank's share in rank order, and `output` gets this rank's. */
sennit_status sennit_reduce_scatter(sennit_group* group, const void* input, void* output, uint64_t share,
                                    sennit_type type, sennit_op op, int priority, sennit_request** request);
sennit_status sennit_reduce_scatter_v(sennit_group* group, const void* input, void* output, const uint64_t* shares,
                                      sennit_type type, sennit_op op, int priority, sennit_request** request);

/* `input` holds this rank's share, and `output` gets every rank's in rank order. */
sennit_status sennit_all_gather(sennit_group* group, const void* input, void* output, uint64_t share, sennit_type type,
                                int priority, sennit_request** request);
sennit_status sennit_all_gather_v(sennit_group* group, const void* input, void* output, const uint64_t* shares,
                                  sennit_type type, int priority, sennit_request** request);

/* A buffer that only the root uses may be NULL elsewhere. */
sennit_status sennit_broadcast(sennit_group* group, const void* input, void* output, uint64_t count, sennit_type type,
                               int root, int priority, sennit_request** request);
sennit_status sennit_reduce(sennit_group* group, const void* input, void* output, uint64_t count, sennit_type type,
                            sennit_op op, int root, int priority, sennit_request** request);
sennit_status sennit_gather(sennit_group* group, const void* input, void* output, uint64_t share, sennit_type type,
                            int root, int priority, sennit_request** request);
sennit_status sennit_scatter(sennit_group* group, const void* input, void* output, uint64_t share, sennit_type type,
                             int root, int priority, sennit_request** request);

/* Share i of `input` goes to rank i, and share i of `output` comes from it. */
sennit_status sennit_all_to_all(sennit_group* group, const void* input, void* output, uint64_t share, sennit_type type,
                                int priority, sennit_request** request);

/* Offsets are in elements. In place, what goes to a rank and what comes from it have the same offset and count. */
sennit_status sennit_all_to_all_v(sennit_group* group, const void* input, const uint64_t* input_counts,
                                  const uint64_t* input_offsets, void* output, const uint64_t* output_counts,
                                  const uint64_t* output_offsets, sennit_type type, int priority,
                                  sennit_request** request);

sennit_status sennit_barrier(sennit_group* group, int priority, sennit_request** request);

/* Sends and receives between two ranks pair up in order within each tag, apart from the order of collectives. */
sennit_status sennit_send(sennit_group* group, const void* input, uint64_t count, sennit_type type, int peer,
                          uint32_t tag, int priority, sennit_request** request);
sennit_status sennit_receive(sennit_group* group, void* output, uint64_t count, sennit_type type, int peer,
                             uint32_t tag, int priority, sennit_request** request);

/* Both drive progress, and free the request when they report its end, good or bad. */
sennit_status sennit_test(sennit_request* request, int* done);
sennit_status sennit_wait(sennit_request* request);

/* ---- Operations on CUDA device memory. All ranks of a call use these forms, or none does.
 * `stream` is a CUstream or cudaStream_t of the buffers' GPU. The operation starts after the work that is already in
 * it, and the call does not wait for that work. Once sennit_test or sennit_wait reports the end, every stream sees the
 * result. With `request` NULL the call ends with sennit_stream_wait on `stream`. ---- */

sennit_status sennit_all_reduce_on_stream(sennit_group* group, const void* input, void* output, uint64_t count,
                                          sennit_type type, sennit_op op, int priority, void* stream,
                                          sennit_request** request);
sennit_status sennit_reduce_scatter_on_stream(sennit_group* group, const void* input, void* output, uint64_t share,
                                              sennit_type type, sennit_op op, int priority, void* stream,
                                              sennit_request** request);
sennit_status sennit_all_gather_on_stream(sennit_group* group, const void* input, void* output, uint64_t share,
                                          sennit_type type, int priority, void* stream, sennit_request** request);

/* Work given to `stream` from now on sees the result. Frees the request, unless it returns SENNIT_INVALID_ARGUMENT.
 * It waits as sennit_wait does. With SENNIT_GPU_WAIT=stream it returns at once and holds the stream instead; a failure
 * then releases the stream, is logged, and is returned by the group's next call. */
sennit_status sennit_stream_wait(sennit_request* request, void* stream);

/* ---- An all-reduce whose all-gather is held back.
 * The buffer is cut into blocks of `block_count` elements (0: one block), and each rank owns a part of each block.
 * `request` ends when this rank's parts of `output` hold their results, which it may then read or change.
 * It adds in rank order, so the results do not depend on where the blocks are cut. ---- */
sennit_status sennit_all_reduce_held(sennit_group* group, const void* input, void* output, uint64_t count,
                                     sennit_type type, sennit_op op, uint64_t block_count, int priority,
                                     sennit_held** held, sennit_request** request);

/* The number of blocks, at least 1; 0 for NULL. */
uint64_t sennit_held_blocks(const sennit_held* held);

/* This rank's part of a block, in elements of `output`. */
sennit_status sennit_held_part(const sennit_held* held, uint64_t block, uint64_t* offset, uint64_t* count);

/* Lets a block's all-gather start, as soon as its reduction has ended. `request` ends when the whole block is in
 * `output`. Each rank releases each block once, in any order and at any time. The last release frees `held`. */
sennit_status sennit_held_release(sennit_held* held, uint64_t block, int priority, sennit_request** request);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif

#endif /* SENNIT_H */
