// Without SENNIT_TRACE the profiler asks for no events, and NCCL reports none. Every entry succeeds, since a
// trace is not worth a job.
#include <unistd.h>

#include "base/log.h"
#include "base/valid_settings.h"
#include "plugin/abi/profiler.h"
#include "plugin/entry.h"
#include "plugin/policy.h"
#include "plugin/profiler.h"

namespace sennit::plugin::adapters {
namespace {

using abi::Result;
using Ticket = Profiler::Ticket;

// Kernel events would time every algorithm, but they change what runs on the GPU.
template <int V>
constexpr int kEvents = abi::kCollectiveEvent | abi::kPointToPointEvent | abi::kProxyOperationEvent |
                        (V >= 6 ? abi::kCopyEngineEvent : 0);

Ticket ticket_of(void* handle) { return reinterpret_cast<Ticket>(handle); }
void* handle_of(Ticket ticket) { return reinterpret_cast<void*>(ticket); }
std::string_view or_empty(const char* words) { return words != nullptr ? words : ""; }

template <class Body>
Result if_tracing(Body body) {
  if (Profiler* profiler = Profiler::running()) guarded("the profiler", [&] { body(*profiler); });
  return Result::kSuccess;
}

void start_if_asked(abi::Logger logger) {
  Settings settings = valid_settings();
  if (settings.trace.empty()) return;
  log_to(logger);
  set_log_level(settings.log_level);
  Profiler::start(settings.trace);
}

template <int V>
Result init(void** context, uint64_t communicator, int* mask, const char* name, int nodes, int ranks, int rank,
            abi::Logger logger) {
  *context = nullptr;
  guarded("the profiler's init", [&] { start_if_asked(logger); });
  if_tracing([&](Profiler& profiler) {
    *context = handle_of(profiler.add({communicator, or_empty(name), nodes, ranks, rank}));
  });
  __atomic_store_n(mask, Profiler::running() != nullptr ? kEvents<V> : 0, __ATOMIC_RELAXED);  // one for the process
  return Result::kSuccess;
}

template <int V>
Result init(void** context, int* mask, const char* name, uint64_t communicator, int nodes, int ranks, int rank,
            abi::Logger logger) {
  return init<V>(context, communicator, mask, name, nodes, ranks, rank, logger);
}

Launch launch_of(const abi::CollectiveEvent& event, std::string_view algorithm) {
  Launch launch{or_empty(event.function), or_empty(event.type), event.count, algorithm};
  launch.sequence = event.sequence;
  for (std::string_view rooted : {"Broadcast", "Reduce", "Gather", "Scatter"}) {
    if (launch.function == rooted) launch.root = event.root;
  }
  return launch;
}

Launch in_kernel(const abi::CollectiveEvent& event) {
  Launch launch = launch_of(event, or_empty(event.algorithm));
  launch.protocol = or_empty(event.protocol);
  launch.channels = event.channels;
  return launch;
}

Launch in_kernel(const abi::PointToPointEvent& event) {
  return {.function = or_empty(event.function), .type = or_empty(event.type), .count = event.count, .peer = event.peer};
}

// NCCL also sends the ancestors of the events that the mask asks for.
template <int V>
Ticket begin(Profiler& profiler, Ticket communicator, const abi::EventDescription<V>& event) {
  switch (uint64_t{event.type}) {
    // NCCL 2.27 reports nothing of a group that has no handle.
    case abi::kGroupEvent: return Profiler::kIgnored;
    case abi::kCollectiveEvent: return profiler.launch(communicator, in_kernel(event.collective));
    case abi::kPointToPointEvent: return profiler.launch(communicator, in_kernel(event.point_to_point));
    case abi::kCopyEngineEvent:
      return V >= 6 ? profiler.launch(communicator, launch_of(event.collective, "COPY_ENGINE")) : 0;
    case abi::kProxyOperationEvent:
      return event.proxy_operation.process == getpid() ? profiler.begin_transfer(ticket_of(event.parent)) : 0;
    default: return 0;
  }
}

template <int V>
Result start_event(void* context, void** event, abi::EventDescription<V>* description) {
  if (event != nullptr) *event = nullptr;
  if (event == nullptr || description == nullptr) return Result::kSuccess;
  return if_tracing([&](Profiler& profiler) { *event = handle_of(begin(profiler, ticket_of(context), *description)); });
}

// A collective's own event stops when it has been queued, before it runs.
Result stop_event(void* event) {
  return if_tracing([&](Profiler& profiler) { profiler.end_transfer(ticket_of(event)); });
}

Result record_state(void* /*event*/, int /*state*/, void* /*arguments*/) { return Result::kSuccess; }

Result finalize(void* context) {
  return if_tracing([&](Profiler& profiler) { profiler.remove(ticket_of(context)); });
}

template <int V>
constexpr abi::ProfilerTable<V> profiler_table() {
  return {kName, init<V>, start_event<V>, stop_event, record_state, finalize};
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
