// Stands in for another vendor's plugin: sennit's tables, watched and sometimes spoiled. Each build exports one
// version, and serves one rank a process. Like some real plugins, it fills in its exported tables at run time.
#include <dlfcn.h>

#include <algorithm>
#include <deque>
#include <tuple>

#include "plugin/abi/collnet.h"
#include "plugin/abi/net.h"
#include "sennit.h"
#include "tests/perf/stand_ins/stand_in.h"

using namespace sennit::abi;
using namespace stand_in;

namespace {

template <class Table>
Table sennit_table(const std::string& symbol, int version) {
  // Not linked, since dlsym on this library would then find sennit's newer tables.
  void* handle = dlopen("libnccl-net-sennit.so", RTLD_NOW);
  return *static_cast<Table*>(dlsym(handle, (symbol + "_v" + std::to_string(version)).c_str()));
}

// Under the fault "refuse", every third call is not taken.
bool refuses(void** request) {
  static int calls = 0;
  *request = nullptr;
  return fault_is("refuse") && ++calls % 3 == 0;
}

template <class... Arguments>
void** request_among(Arguments... arguments) {
  return std::get<sizeof...(Arguments) - 1>(std::tuple(arguments...));
}

// A plugin that hangs does not report a lost peer either.
Result unless_hanging(Result result) { return fault_is("hang") ? Result::kSuccess : result; }

template <int V>
NetTable<V> watched_net() {
  static const auto kReal = sennit_table<NetTable<V>>("ncclNetPlugin", V);
  static int receives = 0;
  static std::deque<void*> open;
  NetTable<V> table = kReal;
  table.name = "watched";
  table.isend = [](void* comm, void* data, Length<V, 9> size, auto... rest) {
    if (refuses(request_among(rest...))) return Result::kSuccess;
    if (fault_is("error")) return Result::kSystemError;
    if (fault_is("wrong") && size > 0) static_cast<char*>(data)[size - 1] ^= 0x10;
    note("isend " + std::to_string(size));
    return unless_hanging(kReal.isend(comm, data, size, rest...));
  };
  table.irecv = [](void* comm, int count, void** data, Length<V, 9>* sizes, auto... rest) {
    if (refuses(request_among(rest...))) return Result::kSuccess;
    Result result = kReal.irecv(comm, count, data, sizes, rest...);
    open.push_back(*request_among(rest...));
    note("irecv " + std::to_string(sizes[0]) + " " + std::to_string(++receives));
    return unless_hanging(result);
  };
  table.test = [](void* request, int* done, int* sizes) {
    *done = 0;
    Result result = fault_is("hang") ? Result::kSuccess : kReal.test(request, done, sizes);
    if (*done != 0) receives -= static_cast<int>(std::erase(open, request));
    return result;
  };
  return table;
}

template <int V>
CollNetTable<V> watched_collnet() {
  struct Open {
    void* request;
    char* result;
  };
  static const auto kReal = sennit_table<CollNetTable<V>>("ncclCollNetPlugin", V);
  static std::deque<Open> open;
  CollNetTable<V> table = kReal;
  table.name = "watched";
  table.reduce_support = [](TypeNumber type, OpNumber op, int* supported) {
    *supported = 0;
    return fault_is("sums-only") && op != SENNIT_SUM ? Result::kSuccess : kReal.reduce_support(type, op, supported);
  };
  table.register_memory = [](void* comm, void* data, Length<V, 8> size, int kind, void** memory) {
    note("regMr " + std::to_string(size));
    return kReal.register_memory(comm, data, size, kind, memory);
  };
  table.iallreduce = [](void* comm, void* send, void* receive, Length<V, 9> count, TypeNumber type, OpNumber op,
                        void* send_memory, void* receive_memory, void** request) {
    if (refuses(request)) return Result::kSuccess;
    if (fault_is("error")) return Result::kSystemError;
    Result result = kReal.iallreduce(comm, send, receive, count, type, op, send_memory, receive_memory, request);
    open.push_back({*request, static_cast<char*>(receive)});
    note("iallreduce " + std::to_string(count) + " " + std::to_string(op) + " " + std::to_string(open.size()));
    return result;
  };
  // The first tests of each call say "not yet", so that the window fills however fast the network is.
  table.test = [](void* request, int* done, int* size) {
    static int tests = 0;
    *done = 0;
    auto call = std::ranges::find(open, request, &Open::request);
    if (call != open.end() && call != open.begin()) note("test of a younger call");
    if (fault_is("hang") || ++tests < 100) return Result::kSuccess;
    Result result = kReal.test(request, done, size);
    if (*done == 0 || call == open.end()) return result;
    if (fault_is("wrong")) call->result[3] ^= 0x10;
    open.erase(call);
    tests = 0;
    return result;
  };
  return table;
}

}  // namespace

#define TABLES(V)                                                                                       \
  extern "C" {                                                                                          \
  __attribute__((visibility("default"))) NetTable<V> ncclNetPlugin_v##V = watched_net<V>();             \
  __attribute__((visibility("default"))) CollNetTable<V> ncclCollNetPlugin_v##V = watched_collnet<V>(); \
  }
TABLES(6)
TABLES(7)
TABLES(8)
TABLES(9)
TABLES(10)
TABLES(11)
TABLES(12)
