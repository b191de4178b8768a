// Where an entry's arguments differ between versions it is overloaded, and each table's field picks its overload.
#include "plugin/abi/collnet.h"
#include "plugin/adapters.h"
#include "plugin/collnet_session.h"
#include "plugin/policy.h"

namespace sennit::plugin::adapters {
namespace {

// NCCL scales an average itself, and passes it as a sum.
bool can_reduce(abi::TypeNumber type, abi::OpNumber op) {
  return type >= 0 && type < kDataTypes && op >= 0 && op < static_cast<int>(ReduceOp::kAvg);
}

std::pair<DataType, ReduceOp> checked_reduction(abi::TypeNumber type, abi::OpNumber op) {
  if (!can_reduce(type, op)) fail(Fault::kInvalidArgument, "reduction {} of type {} is not supported", op, type);
  return {static_cast<DataType>(type), static_cast<ReduceOp>(op)};
}

Operand operand_of(void* data, void* memory) { return {data, static_cast<const Registration*>(memory)}; }

// NCCL passes every window in one part.
template <int V>
Operand operand_of(const Window& window, int count, const abi::Part<V>* parts) {
  if (count != 1 || parts[0].size != window.bytes) {
    fail(Fault::kInvalidArgument, "a window of {} bytes must come as one part of that size", window.bytes);
  }
  return operand_of(parts[0].address, parts[0].memory);
}

Result init(void** context, uint64_t communicator, abi::Logger logger) {
  *context = nullptr;
  log_to(logger);
  return guarded("CollNet init", [&] { *context = new CollNetSession(communicator); });
}

Result init(abi::Logger logger) {
  log_to(logger);
  return guarded("CollNet init", [] { require_collnet(*Runtime::start()); });
}

Result collnet_devices(int* count) {
  *count = 0;
  return guarded("CollNet devices", [&] {
    std::shared_ptr<Runtime> runtime = Runtime::current();
    if (runtime->offer().collnet) *count = runtime->device_count();
  });
}

Result listen(void* context, int device, void* handle, void** listener) {
  *listener = nullptr;
  return guarded("CollNet listen", [&] {
    *listener = to_nccl(session_of<CollNetSession>(context).listen(device, handle_bytes(handle)));
  });
}

Result listen(int device, void* handle, void** listener) { return listen(nullptr, device, handle, listener); }

Result connect(void** handles, int ranks, int rank, void* listener, void** comm) {
  *comm = nullptr;
  return guarded("CollNet connect", [&] {
    if (rank < 0 || rank >= ranks) fail(Fault::kInvalidArgument, "there is no rank {} among {}", rank, ranks);
    auto& waiting = from_nccl<CollNetListener>(listener);
    auto& session = static_cast<CollNetSession&>(waiting.session());
    *comm = to_nccl(session.connect(waiting, {handles, static_cast<size_t>(ranks)}, rank));
  });
}

Result reduce_support(abi::TypeNumber type, abi::OpNumber op, int* supported) {
  *supported = can_reduce(type, op) ? 1 : 0;
  return Result::kSuccess;
}

template <class Length>
Result iallreduce(void* comm, void* send, void* receive, Length count, abi::TypeNumber type_number,
                  abi::OpNumber op_number, void* send_memory, void* receive_memory, void** request) {
  *request = nullptr;
  return guarded("iallreduce", [&] {
    auto [type, op] = checked_reduction(type_number, op_number);
    *request = from_nccl<Member>(comm).all_reduce(operand_of(send, send_memory), operand_of(receive, receive_memory),
                                                  checked_length(count), type, op);
  });
}

template <int V>
Result iallgather(void* comm, void* send, int count, abi::Part<V>* parts, size_t bytes_per_rank, size_t window_offset,
                  size_t window_bytes, void* send_memory, void** request) {
  *request = nullptr;
  return guarded("iallgather", [&] {
    Window window{bytes_per_rank, window_offset, window_bytes};
    *request =
        from_nccl<Member>(comm).all_gather(operand_of(send, send_memory), operand_of(window, count, parts), window);
  });
}

template <int V>
Result ireducescatter(void* comm, int count, abi::Part<V>* parts, void* receive, size_t bytes_per_rank,
                      size_t window_offset, size_t window_bytes, abi::TypeNumber type_number, abi::OpNumber op_number,
                      void* receive_memory, void** request) {
  *request = nullptr;
  return guarded("ireducescatter", [&] {
    auto [type, op] = checked_reduction(type_number, op_number);
    Window window{bytes_per_rank, window_offset, window_bytes};
    *request = from_nccl<Member>(comm).reduce_scatter(operand_of(window, count, parts),
                                                      operand_of(receive, receive_memory), window, type, op);
  });
}

// A call ends only when the GPU can see its result, so there is nothing to flush, which a null request says.
Result iflush(void* /*comm*/, void* /*data*/, int /*size*/, void* /*memory*/, void** request) {
  *request = nullptr;
  return Result::kSuccess;
}

template <int V>
constexpr abi::CollNetTable<V> collnet_table() {
  return {.name = kName,
          .init = init,
          .devices = collnet_devices,
          .get_properties = get_properties<V>,
          .listen = listen,
          .connect = connect,
          .reduce_support = reduce_support,
          .register_memory = register_memory,
          .register_dma_buffer = register_dma_buffer,
          .deregister_memory = deregister_memory,
          .iallreduce = iallreduce,
          .iallgather = &iallgather<V>,
          .ireducescatter = &ireducescatter<V>,
          .iflush = iflush,
          .test = test,
          .close_collective = close,
          .close_listen = close,
          .merge_devices = nullptr,
          .finalize = &finalize<CollNetSession>};
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming)
extern "C" {
SENNIT_TABLE abi::CollNetTable<6> ncclCollNetPlugin_v6 = collnet_table<6>();
SENNIT_TABLE abi::CollNetTable<7> ncclCollNetPlugin_v7 = collnet_table<7>();
SENNIT_TABLE abi::CollNetTable<8> ncclCollNetPlugin_v8 = collnet_table<8>();
SENNIT_TABLE abi::CollNetTable<9> ncclCollNetPlugin_v9 = collnet_table<9>();
SENNIT_TABLE abi::CollNetTable<10> ncclCollNetPlugin_v10 = collnet_table<10>();
SENNIT_TABLE abi::CollNetTable<11> ncclCollNetPlugin_v11 = collnet_table<11>();
SENNIT_TABLE abi::CollNetTable<12> ncclCollNetPlugin_v12 = collnet_table<12>();
}
// NOLINTEND(readability-identifier-naming)

}  // namespace sennit::plugin::adapters
