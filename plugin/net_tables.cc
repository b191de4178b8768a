// Where an entry's arguments differ between versions it is overloaded, and each table's field picks its overload.
#include "plugin/abi/net.h"
#include "plugin/adapters.h"
#include "plugin/net_session.h"
#include "plugin/policy.h"

namespace sennit::plugin::adapters {
namespace {

int class_in(const abi::NetConfig* config) { return config != nullptr ? config->traffic_class : abi::kUnset; }

template <int V>
Result init(void** context, uint64_t communicator, abi::NetConfig* config, abi::Logger logger,
            abi::ProfilerCallback /*profiler*/) {
  *context = nullptr;
  log_to(logger);
  return guarded("init", [&] {
    auto session = std::make_unique<NetSession>(communicator, class_in(config));
    Runtime::current()->announce(V);
    *context = session.release();
  });
}

template <int V>
Result init(abi::Logger logger) {
  log_to(logger);
  return guarded("init", [] { Runtime::start()->announce(V); });
}

template <int V>
Result init(abi::Logger logger, abi::ProfilerCallback /*profiler*/) {
  return init<V>(logger);
}

Result devices(int* count) {
  *count = 0;
  return guarded("devices", [&] { *count = Runtime::current()->device_count(); });
}

Result listen(void* context, int device, void* handle, void** listener) {
  *listener = nullptr;
  return guarded("listen",
                 [&] { *listener = to_nccl(session_of<NetSession>(context).listen(device, handle_bytes(handle))); });
}

Result listen(int device, void* handle, void** listener) { return listen(nullptr, device, handle, listener); }

Result connect_in(void* context, int device, const abi::NetConfig* config, void* handle, void** sender) {
  *sender = nullptr;
  return guarded("connect", [&] {
    auto& session = session_of<NetSession>(context);
    int traffic_class = config != nullptr ? class_in(config) : session.traffic_class();
    *sender = to_nccl(session.connect(device, handle_bytes(handle), traffic_class));
  });
}

Result connect(void* context, int device, void* handle, void** sender, abi::OffloadHandle** /*offload*/) {
  return connect_in(context, device, nullptr, handle, sender);
}

Result connect(int device, abi::NetConfig* config, void* handle, void** sender, abi::OffloadHandle** /*offload*/) {
  return connect_in(nullptr, device, config, handle, sender);
}

Result connect(int device, void* handle, void** sender, abi::OffloadHandle** /*offload*/) {
  return connect_in(nullptr, device, nullptr, handle, sender);
}

Result connect(int device, void* handle, void** sender) { return connect_in(nullptr, device, nullptr, handle, sender); }

Result accept(void* listener, void** receiver) {
  *receiver = nullptr;
  return guarded("accept", [&] { *receiver = to_nccl(from_nccl<NetListener>(listener).accept()); });
}

Result accept(void* listener, void** receiver, abi::OffloadHandle** /*offload*/) { return accept(listener, receiver); }

// Tags choose among the buffers of one receive, and a receive has only one.
template <class Length>
Result isend(void* sender, void* data, Length size, int /*tag*/, void* memory, void** request) {
  *request = nullptr;
  return guarded("isend", [&] {
    *request = from_nccl<Sender>(sender).send(data, checked_length(size), static_cast<Registration*>(memory));
  });
}

Result isend(void* sender, void* data, size_t size, int tag, void* memory, void* /*event*/, void** request) {
  return isend(sender, data, size, tag, memory, request);
}

template <class Length>
Result irecv(void* receiver, int count, void** data, Length* sizes, int* /*tags*/, void** memories, void** request) {
  constexpr bool kVersionHasMark = std::is_same_v<Length, size_t>;  // both came with v9
  bool unmarked = kVersionHasMark && reinterpret_cast<uintptr_t>(*request) != abi::kOptionalCompletion;
  *request = nullptr;
  return guarded("irecv", [&] {
    if (count != 1) fail(Fault::kInvalidArgument, "a receive has {} buffers, but maxRecvs is 1", count);
    const auto* registration = memories != nullptr ? static_cast<Registration*>(memories[0]) : nullptr;
    *request = from_nccl<Receiver>(receiver).receive(data[0], checked_length(sizes[0]), registration, unmarked);
  });
}

Result irecv(void* receiver, int count, void** data, size_t* sizes, int* tags, void** memories, void** /*events*/,
             void** request) {
  return irecv(receiver, count, data, sizes, tags, memories, request);
}

// A null request says that there is nothing to wait for.
Result iflush(void* receiver, int count, void** data, int* sizes, void** memories, void** request) {
  *request = nullptr;
  return guarded("iflush", [&] {
    if (count != 1) fail(Fault::kInvalidArgument, "a flush has {} buffers, but maxRecvs is 1", count);
    if (sizes[0] == 0 || memories == nullptr) return;
    *request = from_nccl<Receiver>(receiver).flush(data[0], static_cast<Registration*>(memories[0]));
  });
}

template <int V>
constexpr abi::NetTable<V> net_table() {
  return {.name = kName,
          .init = init<V>,
          .devices = devices,
          .get_properties = get_properties<V>,
          .listen = listen,
          .connect = connect,
          .accept = accept,
          .register_memory = register_memory,
          .register_dma_buffer = register_dma_buffer,
          .deregister_memory = deregister_memory,
          .isend = isend,
          .irecv = irecv,
          .iflush = iflush,
          .test = test,
          .close_send = close,
          .close_receive = close,
          .close_listen = close,
          .get_device_memory = nullptr,
          .irecv_consumed = nullptr,
          .merge_devices = nullptr,
          .finalize = &finalize<NetSession>,
          .set_attributes = nullptr};
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming)
extern "C" {
SENNIT_TABLE abi::NetTable<6> ncclNetPlugin_v6 = net_table<6>();
SENNIT_TABLE abi::NetTable<7> ncclNetPlugin_v7 = net_table<7>();
SENNIT_TABLE abi::NetTable<8> ncclNetPlugin_v8 = net_table<8>();
SENNIT_TABLE abi::NetTable<9> ncclNetPlugin_v9 = net_table<9>();
SENNIT_TABLE abi::NetTable<10> ncclNetPlugin_v10 = net_table<10>();
SENNIT_TABLE abi::NetTable<11> ncclNetPlugin_v11 = net_table<11>();
SENNIT_TABLE abi::NetTable<12> ncclNetPlugin_v12 = net_table<12>();
}
// NOLINTEND(readability-identifier-naming)

}  // namespace sennit::plugin::adapters
