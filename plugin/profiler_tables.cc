// The least that NCCL accepts as a profiler: it asks for no events and ignores those that come.
#include "plugin/abi/profiler.h"
#include "plugin/entry.h"
#include "plugin/policy.h"

namespace sennit::plugin::adapters {
namespace {

using abi::Result;

Result init(void** context, uint64_t /*communicator*/, int* mask, const char* /*name*/, int /*nodes*/, int /*ranks*/,
            int /*rank*/, abi::Logger /*logger*/) {
  *context = nullptr;
  __atomic_store_n(mask, 0, __ATOMIC_RELAXED);  // one mask serves the whole process
  return Result::kSuccess;
}

Result init(void** context, int* mask, const char* name, uint64_t communicator, int nodes, int ranks, int rank,
            abi::Logger logger) {
  return init(context, communicator, mask, name, nodes, ranks, rank, logger);
}

Result start_event(void* /*context*/, void** event, abi::EventDescription* /*description*/) {
  if (event != nullptr) *event = nullptr;
  return Result::kSuccess;
}

Result record_state(void* /*event*/, int /*state*/, void* /*arguments*/) { return Result::kSuccess; }
Result forget(void* /*event_or_context*/) { return Result::kSuccess; }

template <int V>
constexpr abi::ProfilerTable<V> profiler_table() {
  return {kName, init, start_event, forget, record_state, forget};
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming)
extern "C" {
SENNIT_TABLE abi::ProfilerTable<4> ncclProfiler_v4 = profiler_table<4>();
SENNIT_TABLE abi::ProfilerTable<5> ncclProfiler_v5 = profiler_table<5>();
SENNIT_TABLE abi::ProfilerTable<6> ncclProfiler_v6 = profiler_table<6>();
}
// NOLINTEND(readability-identifier-naming)

}  // namespace sennit::plugin::adapters
