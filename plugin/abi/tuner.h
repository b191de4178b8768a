#pragma once

#include "plugin/abi/common.h"

namespace sennit::abi {

// Larger values exist.
enum class Function : int { kBroadcast, kReduce, kAllGather, kReduceScatter, kAllReduce };

// The rows and columns of the cost table.
enum Algorithm : int { kTree, kRing, kCollNetDirect, kCollNetChain, kNvls, kNvlsTree, kPat, kAlgorithms };
enum Protocol : int { kLl, kLl128, kSimple, kProtocols };

struct NvlinkDomains;
struct TunerConstants;

template <int V>
struct TunerCalls : TunerCalls<V - 1> {};

template <>
struct TunerCalls<2> {
  using Init = Result(size_t ranks, size_t nodes, Logger, void** context);
  using Choose = Result(void* context, Function, size_t bytes, int collnet_supported, int nvls_supported, int pipelined,
                        int* algorithm, int* protocol, int* channels);
};

// Whatever its type says, `costs` points at one flat float[algorithms][protocols], in microseconds.
template <>
struct TunerCalls<3> : TunerCalls<2> {
  using Choose = Result(void* context, Function, size_t bytes, int pipelined, float** costs, int algorithms,
                        int protocols, int* channels);
};

template <>
struct TunerCalls<4> : TunerCalls<3> {
  using Choose = Result(void* context, Function, size_t bytes, int pipelined, float** costs, int algorithms,
                        int protocols, int registered, int* channels);
};

template <>
struct TunerCalls<5> : TunerCalls<4> {
  using Init = Result(void** context, uint64_t communicator, size_t ranks, size_t nodes, Logger, NvlinkDomains*,
                      TunerConstants*);
};

using ChooseChunk = Result(void* context, Function, size_t bytes, int algorithm, int protocol, int channels,
                           size_t* chunk_bytes);

// The symbol ncclTunerPlugin_vV, for V from 2 to 6.
template <int V>
struct TunerTable {
  const char* name;
  typename TunerCalls<V>::Init* init;
  typename TunerCalls<V>::Choose* choose;
  Result (*finalize)(void* context);
  [[no_unique_address]] FieldIf<(V >= 6), ChooseChunk*, 0> choose_chunk;
};

static_assert(sizeof(TunerTable<2>) == 32 && sizeof(TunerTable<6>) == 40);

}  // namespace sennit::abi
