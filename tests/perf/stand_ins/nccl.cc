// Stands in for libnccl.so.2: collectives go through sennit, on the streams of the driver's stand-in.
// Ranks meet through files in STAND_IN_FOLDER. STAND_IN_FAULT makes the last rank misbehave.
#include <unistd.h>

#include <atomic>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <future>
#include <map>
#include <set>
#include <thread>
#include <utility>
#include <vector>

#include "kernels/types.h"
#include "perf/via/nccl_abi.h"
#include "sennit.h"
#include "tests/fake_cuda/control.h"
#include "tests/perf/stand_ins/stand_in.h"

using namespace sennit::perf::nccl;
using sennit::cuda::Address;
using namespace stand_in;

extern "C" int cuCtxGetDevice(int*);
extern "C" int cuMemAlloc_v2(Address*, size_t);
extern "C" int cuMemFree_v2(Address);

namespace {

constexpr int kInvalidUsage = 5;
constexpr int kRemoteError = 6;

std::atomic<const char*> last_error = "";

struct Communicator {
  std::string prefix;
  int rank = 0;
  int ranks = 0;
  int exchanges = 0;
  sennit_group* group = nullptr;
  std::atomic<int> error = 0;

  bool misbehaves(std::string_view fault) const { return rank == ranks - 1 && fault_is(fault); }

  // Like NCCL's kernel, an operation that fails never ends.
  void expect(sennit_status status) {
    if (status == SENNIT_OK && !misbehaves("async") && !misbehaves("hang")) return;
    if (!misbehaves("hang")) error = kRemoteError;
    for (;;) pause();
  }

  // "wrong" damages the top of the last element. "ulp" adds STAND_IN_ULPS to a float.
  void damage(char* output, size_t bytes) const {
    if (bytes > 0 && misbehaves("wrong")) output[bytes - 1] ^= 0x10;
    if (bytes < sizeof(uint32_t) || !misbehaves("ulp")) return;
    uint32_t bits = 0;
    std::memcpy(&bits, output, sizeof(bits));
    bits += setting("STAND_IN_ULPS", 1);
    std::memcpy(output, &bits, sizeof(bits));
  }
};

struct Message {
  bool sends;
  char* data;
  size_t bytes;
  int peer;
};

struct Batch {
  Stream stream = nullptr;
  std::vector<Message> messages;
};

thread_local int group_depth = 0;
thread_local std::vector<std::future<int>> joining;
thread_local std::map<Communicator*, Batch> batches;

// A collective's kernel waits for those of the other ranks, whether or not anybody waits for them.
void launch(Stream stream, std::function<void()> kernel) {
  fake_cuda::enqueue(stream, std::move(kernel), fake_cuda::Start::kUnasked);
}

char* on_host(const void* address, size_t bytes) { return reinterpret_cast<char*>(fake_cuda::reach(address, bytes)); }

Communicator& communicator(Comm comm) { return *static_cast<Communicator*>(comm); }
size_t bytes_of(size_t count, int type) { return count * sennit::size_of(static_cast<sennit::DataType>(type)); }

int exchange(void* context, const void* mine, size_t bytes, void* all) {
  Communicator& comm = communicator(context);
  std::string prefix = comm.prefix + "-" + std::to_string(comm.exchanges++) + "-";
  std::string own = prefix + std::to_string(comm.rank);
  std::ofstream(own + ".new").write(static_cast<const char*>(mine), bytes);
  std::filesystem::rename(own + ".new", own);
  for (int rank = 0; rank < comm.ranks; ++rank) {
    while (!std::ifstream(prefix + std::to_string(rank)).read(static_cast<char*>(all) + rank * bytes, bytes)) {
      std::this_thread::sleep_for(std::chrono::milliseconds(2));
    }
  }
  return 0;
}

int join(Communicator* comm, int device) {
  const char* host = std::getenv("NCCL_HOSTID");
  size_t mine = std::hash<std::string>()(host != nullptr ? host : "") + device;
  std::vector<size_t> places(comm->ranks);
  exchange(comm, &mine, sizeof(mine), places.data());
  if (std::set(places.begin(), places.end()).size() < places.size()) {
    last_error = "Duplicate GPU detected";
    return kInvalidUsage;
  }
  return sennit_init_with_exchange(comm->rank, comm->ranks, exchange, comm, &comm->group);
}

// Sends are copied first, since a send and a receive may share a buffer.
void run_batch(Communicator& comm, const std::vector<Message>& messages) {
  std::multimap<int, std::string> sent;
  for (const Message& message : messages) {
    if (message.sends) sent.emplace(message.peer, std::string(message.data, message.bytes));
  }
  std::vector<sennit_request*> requests;
  for (const auto& [peer, data] : sent) {
    if (peer == comm.rank) continue;
    comm.expect(sennit_send(comm.group, data.data(), data.size(), SENNIT_UINT8, peer, 0, 0, &requests.emplace_back()));
  }
  for (auto [sends, data, bytes, peer] : messages) {
    if (sends) continue;
    if (peer == comm.rank) {
      sent.extract(sent.lower_bound(peer)).mapped().copy(data, bytes);
    } else {
      comm.expect(sennit_receive(comm.group, data, bytes, SENNIT_UINT8, peer, 0, 0, nullptr));
      comm.damage(data, bytes);
    }
  }
  for (sennit_request* request : requests) comm.expect(sennit_wait(request));
}

int add_message(Comm comm, Stream stream, Message message) {
  if (group_depth == 0) return kInvalidUsage;
  batches[&communicator(comm)].stream = stream;
  batches[&communicator(comm)].messages.push_back(message);
  return 0;
}

// `shares` is the number of shares in the output; 0 stands for one per rank.
template <class Function, class... Extras>
int collective(Function function, int shares, Comm handle, Stream stream, const void* input, void* output, size_t count,
               int type, Extras... extras) {
  Communicator* comm = &communicator(handle);
  note("collective " + std::to_string(bytes_of(count, type)) + " at " +
       std::to_string(reinterpret_cast<Address>(output)));
  launch(stream, [=] {
    note("kernel");
    size_t bytes = bytes_of(count, type) * (shares > 0 ? shares : comm->ranks);
    char* results = on_host(output, bytes);
    comm->expect(
        function(comm->group, on_host(input, bytes_of(count, type)), results, count, type, extras..., 0, nullptr));
    comm->damage(results, bytes);
  });
  return 0;
}

}  // namespace

EXPORTED const char* ncclGetErrorString(int) { return "the stand-in failed"; }
EXPORTED const char* ncclGetLastError(Comm) { return last_error; }
EXPORTED int ncclGetVersion(int* version) {
  *version = static_cast<int>(setting("STAND_IN_VERSION", kNcclHeaders));
  return 0;
}
EXPORTED int ncclGetUniqueId(UniqueId* id) {
  return std::snprintf(id->bytes.data(), id->bytes.size(), "%d", getpid()) < 0;
}

EXPORTED int ncclGroupStart() {
  ++group_depth;
  return 0;
}
EXPORTED int ncclGroupEnd() {
  if (--group_depth > 0) return 0;
  if (!joining.empty()) note("joining " + std::to_string(joining.size()));
  int result = 0;
  for (auto& future : std::exchange(joining, {})) result = std::max(result, future.get());
  for (auto& [comm, batch] : std::exchange(batches, {})) {
    launch(batch.stream, [owner = comm, messages = batch.messages] { run_batch(*owner, messages); });
  }
  return result;
}

EXPORTED int ncclCommInitRank(Comm* comm, int ranks, UniqueId id, int rank) {
  std::filesystem::path folder = std::getenv("STAND_IN_FOLDER");
  auto* made = new Communicator{.prefix = folder / id.bytes.data(), .rank = rank, .ranks = ranks};
  *comm = made;
  int device = 0;
  if (cuCtxGetDevice(&device) != 0) return kInvalidUsage;
  ncclGroupStart();
  joining.push_back(std::async(std::launch::async, join, made, device));
  return ncclGroupEnd();
}
EXPORTED int ncclCommDestroy(Comm comm) {
  sennit_group_destroy(communicator(comm).group);
  delete &communicator(comm);
  return 0;
}
EXPORTED int ncclCommGetAsyncError(Comm comm, int* result) {
  *result = communicator(comm).error;
  return 0;
}
EXPORTED int ncclRedOpCreatePreMulSum(int* op, void* factor, int type, int residence, Comm comm) {
  return residence == kHostScalar ? sennit_op_create_premul_sum(communicator(comm).group, factor, type, op)
                                  : kInvalidUsage;
}

EXPORTED int ncclAllReduce(const void* in, void* out, size_t count, int type, int op, Comm comm, Stream stream) {
  return collective(sennit_all_reduce, 1, comm, stream, in, out, count, type, op);
}
EXPORTED int ncclReduce(const void* in, void* out, size_t count, int type, int op, int root, Comm comm, Stream stream) {
  return collective(sennit_reduce, 1, comm, stream, in, out, count, type, op, root);
}
EXPORTED int ncclBroadcast(const void* in, void* out, size_t count, int type, int root, Comm comm, Stream stream) {
  return collective(sennit_broadcast, 1, comm, stream, in, out, count, type, root);
}
EXPORTED int ncclAllGather(const void* in, void* out, size_t count, int type, Comm comm, Stream stream) {
  return collective(sennit_all_gather, 0, comm, stream, in, out, count, type);
}
EXPORTED int ncclReduceScatter(const void* in, void* out, size_t count, int type, int op, Comm comm, Stream stream) {
  return collective(sennit_reduce_scatter, 1, comm, stream, in, out, count, type, op);
}
EXPORTED int ncclSend(const void* in, size_t count, int type, int peer, Comm comm, Stream stream) {
  return add_message(comm, stream, {true, on_host(in, bytes_of(count, type)), bytes_of(count, type), peer});
}
EXPORTED int ncclRecv(void* out, size_t count, int type, int peer, Comm comm, Stream stream) {
  return add_message(comm, stream, {false, on_host(out, bytes_of(count, type)), bytes_of(count, type), peer});
}

// The build of an old NCCL hides what follows.
EXPORTED int ncclCommInitRankConfig(Comm* comm, int ranks, UniqueId id, int rank, Config* config) {
  auto show = [](int field) { return field == Config::kUnset ? " -" : " " + std::to_string(field); };
  note("config" + show(config->cta_policy) + show(config->nvlink_scheduling) + show(config->most_peers));
  return ncclCommInitRank(comm, ranks, id, rank);
}
EXPORTED int ncclMemAlloc(void** memory, size_t bytes) {
  return cuMemAlloc_v2(reinterpret_cast<Address*>(memory), bytes);
}
EXPORTED int ncclMemFree(void* memory) { return cuMemFree_v2(reinterpret_cast<Address>(memory)); }
EXPORTED int ncclCommRegister(Comm, void* memory, size_t, void** handle) {
  note("ncclCommRegister");
  *handle = memory;
  return 0;
}
EXPORTED int ncclCommDeregister(Comm, void*) {
  note("ncclCommDeregister");
  return 0;
}
EXPORTED int ncclCommWindowRegister(Comm, void* memory, size_t, void** handle, int flags) {
  note("ncclCommWindowRegister");
  *handle = memory;
  return flags == kSymmetricWindow ? 0 : kInvalidUsage;
}
EXPORTED int ncclCommWindowDeregister(Comm, void*) {
  note("ncclCommWindowDeregister");
  return 0;
}
EXPORTED int ncclAlltoAll(const void* in, void* out, size_t count, int type, Comm comm, Stream stream) {
  return collective(sennit_all_to_all, 0, comm, stream, in, out, count, type);
}
EXPORTED int ncclGather(const void* in, void* out, size_t count, int type, int root, Comm comm, Stream stream) {
  return collective(sennit_gather, 0, comm, stream, in, out, count, type, root);
}
EXPORTED int ncclScatter(const void* in, void* out, size_t count, int type, int root, Comm comm, Stream stream) {
  return collective(sennit_scatter, 1, comm, stream, in, out, count, type, root);
}

#define AS_DECLARED(name, ...) static_assert(std::is_same_v<decltype(name), int(__VA_ARGS__)>);
SENNIT_NCCL_FUNCTIONS(AS_DECLARED)
SENNIT_NEWER_NCCL_FUNCTIONS(AS_DECLARED)
