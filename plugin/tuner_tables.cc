// An error from a tuner fails the user's call, so every entry succeeds. Without a context it changes nothing.
#include <atomic>

#include "base/log.h"
#include "plugin/entry.h"
#include "plugin/env.h"
#include "plugin/tuner.h"

namespace sennit::plugin::adapters {
namespace {

using abi::Function;
using abi::Result;

struct Context {
  Tuner tuner;
  size_t ranks;
  size_t nodes;
  std::atomic<bool> expects_collnet;  // until its absence has been logged
};

// Many jobs never destroy their communicators, so this does not wait for CollNet's finalize.
void log_missing_collnet(Context& context, Function function, size_t bytes) {
  if (function != Function::kAllReduce || !context.tuner.wants_collnet(function, bytes)) return;
  if (!context.expects_collnet.exchange(false)) return;
  guarded("the tuner", [&] {
    log(LogLevel::kInfo, "CollNet is enabled, but NCCL does not offer it to {} ranks on {} nodes: {}", context.ranks,
        context.nodes,
        context.ranks > context.nodes
            ? "it drops CollNet in a split communicator, beyond 8 GPUs a node, and from 2.32 with more GPUs than "
              "SENNIT_NCCL_DEVICES; or sennit has left CollNet out"
            : "the communicator is a split, CollNet was left out or could not connect, or sennit is not its net");
  });
}

Result init(size_t ranks, size_t nodes, abi::Logger logger, void** context) {
  *context = nullptr;
  log_to(logger);
  guarded("the tuner's init", [&] {
    bool enabled = switched_on(nccl_variable, "NCCL_COLLNET_ENABLE", false);
    *context = new Context{Tuner(nodes, nccl_variable), ranks, nodes, enabled};
  });
  return Result::kSuccess;
}

Result init(void** context, uint64_t /*communicator*/, size_t ranks, size_t nodes, abi::Logger logger,
            abi::NvlinkDomains* /*domains*/, abi::TunerConstants* /*constants*/) {
  return init(ranks, nodes, logger, context);
}

Result choose(void* opaque, Function function, size_t bytes, int collnet_supported, int /*nvls_supported*/,
              int /*pipelined*/, int* algorithm, int* protocol, int* /*channels*/) {
  auto* context = static_cast<Context*>(opaque);
  if (context == nullptr) return Result::kSuccess;
  if (collnet_supported == 0) log_missing_collnet(*context, function, bytes);
  if (std::optional<Choice> choice = context->tuner.choose(function, bytes, collnet_supported != 0)) {
    *algorithm = choice->algorithm;
    *protocol = choice->protocol;
  }
  return Result::kSuccess;
}

Result choose(void* opaque, Function function, size_t bytes, int /*pipelined*/, float** costs, int algorithms,
              int protocols, int* /*channels*/) {
  auto* context = static_cast<Context*>(opaque);
  CostTable table(reinterpret_cast<float*>(costs), algorithms, protocols);
  if (context != nullptr && !context->tuner.steer(function, bytes, table))
    log_missing_collnet(*context, function, bytes);
  return Result::kSuccess;
}

Result choose(void* context, Function function, size_t bytes, int pipelined, float** costs, int algorithms,
              int protocols, int /*registered*/, int* channels) {
  return choose(context, function, bytes, pipelined, costs, algorithms, protocols, channels);
}

Result choose_chunk(void* opaque, Function /*function*/, size_t bytes, int algorithm, int /*protocol*/, int channels,
                    size_t* chunk_bytes) {
  auto* context = static_cast<Context*>(opaque);
  if (context != nullptr) *chunk_bytes = context->tuner.chunk_bytes(bytes, algorithm, channels).value_or(*chunk_bytes);
  return Result::kSuccess;
}

Result finalize(void* context) {
  delete static_cast<Context*>(context);
  return Result::kSuccess;
}

template <int V>
constexpr abi::TunerTable<V> tuner_table() {
  return {.name = kName, .init = init, .choose = choose, .finalize = finalize, .choose_chunk = &choose_chunk};
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming)
extern "C" {
SENNIT_TABLE abi::TunerTable<2> ncclTunerPlugin_v2 = tuner_table<2>();
SENNIT_TABLE abi::TunerTable<3> ncclTunerPlugin_v3 = tuner_table<3>();
SENNIT_TABLE abi::TunerTable<4> ncclTunerPlugin_v4 = tuner_table<4>();
SENNIT_TABLE abi::TunerTable<5> ncclTunerPlugin_v5 = tuner_table<5>();
SENNIT_TABLE abi::TunerTable<6> ncclTunerPlugin_v6 = tuner_table<6>();
}
// NOLINTEND(readability-identifier-naming)

}  // namespace sennit::plugin::adapters
