#include "perf/via/nccl_lane.h"

#include <algorithm>
#include <map>

#include "perf/pattern.h"
#include "perf/via/exchange.h"

namespace sennit::perf {
namespace {

constexpr int kByteType = static_cast<int>(DataType::kUint8);

using cuda::driver;

class NcclLane final : public GpuLane {
 public:
  NcclLane(std::span<const Gpu> gpus, std::span<const nccl::Comm> comms, const Options& options, Job& job)
      : GpuLane(gpus, options, job), options_(options) {
    for (nccl::Comm comm : comms) slots_.push_back({.comm = comm, .stream = stream(slots_.size())});
  }

  ~NcclLane() override {
    for (size_t slot = 0; slot < slots_.size(); ++slot) {
      driver().cuCtxSetCurrent.attempt(gpu(slot).context);
      drop_graph(slots_[slot]);
      for (const Buffer& buffer : slots_[slot].buffers) release(slots_[slot], buffer);
    }
  }

  std::byte* allocate(int slot, uint64_t bytes) override {
    Buffer buffer{.bytes = bytes};
    if (nccl_.ncclMemAlloc) {
      on_gpu(gpu(slot), [&] { nccl_.ncclMemAlloc(&buffer.data, bytes); });
    } else {
      buffer.data = GpuLane::allocate(slot, bytes);
    }
    slots_[slot].buffers.push_back(buffer);
    return static_cast<std::byte*>(buffer.data);
  }

  void register_memory() override {
    if (options_.registration == kUnregistered) return;
    nccl::group([&] {
      for_each([&](Slot& slot) {
        for (Buffer& buffer : slot.buffers) {
          if (options_.registration == kSymmetric) {
            nccl_.ncclCommWindowRegister(slot.comm, buffer.data, buffer.bytes, &buffer.handle, nccl::kSymmetricWindow);
          } else {
            nccl_.ncclCommRegister(slot.comm, buffer.data, buffer.bytes, &buffer.handle);
          }
        }
      });
    });
  }

  void start(std::span<const Call> calls) override {
    bool by_messages = !has_own_call(calls[0].collective);
    for (int round = 0; round < rounds_of(calls[0]); ++round) {
      if (by_messages || calls.size() > 1) nccl_.ncclGroupStart();
      for_each_slot([&](size_t slot) {
        if (by_messages) return post_round(slots_[slot], calls[slot], round);
        issue(slots_[slot], calls[slot]);
      });
      if (by_messages || calls.size() > 1) nccl_.ncclGroupEnd();
    }
  }

  void wait() override { wait_for_streams(); }

  void begin_batch() override { nccl_.ncclGroupStart(); }
  void end_batch() override { nccl_.ncclGroupEnd(); }

  void reserve_marks(size_t count) override {
    for_each_slot([&](size_t slot) {
      std::vector<cuda::OwnedEvent>& events = slots_[slot].events;
      while (events.size() < count) events.push_back(cuda::make_event(gpu(slot).context, 0));
    });
  }

  void mark(size_t index) override {
    for_each([&](Slot& slot) { driver().cuEventRecord(slot.events[index].get(), slot.stream); });
  }

  double seconds_between(size_t earlier, size_t later) override {
    float longest = 0;
    for_each([&](Slot& slot) {
      float milliseconds = 0;
      driver().cuEventElapsedTime(&milliseconds, slot.events[earlier].get(), slot.events[later].get());
      longest = std::max(longest, milliseconds);
    });
    return longest / 1e3;
  }

  // Thread-local, since NCCL may connect, and so allocate, while it is captured.
  void begin_capture() override {
    for_each(drop_graph);
    for_each([](Slot& slot) { driver().cuStreamBeginCapture_v2(slot.stream, cuda::kCaptureThreadLocal); });
  }

  void end_capture() override {
    for_each([](Slot& slot) { driver().cuStreamEndCapture(slot.stream, &slot.graph); });
    for_each([](Slot& slot) { driver().cuGraphInstantiateWithFlags(&slot.executable, slot.graph, 0); });
  }

  void replay() override {
    for_each([](Slot& slot) { driver().cuGraphLaunch(slot.executable, slot.stream); });
  }

 private:
  struct Buffer {
    void* data = nullptr;
    uint64_t bytes = 0;
    void* handle = nullptr;  // of its registration
  };
  struct Slot {
    nccl::Comm comm = nullptr;
    cuda::Stream stream = nullptr;
    cuda::Graph graph = nullptr;
    cuda::GraphExec executable = nullptr;
    std::vector<Buffer> buffers{};
    std::vector<cuda::OwnedEvent> events{};
    std::map<DataType, int> mulsums{};  // the communicator frees them
  };

  template <class Action>
  void for_each(const Action& action) {
    for_each_slot([&](size_t slot) { action(slots_[slot]); });
  }

  bool has_own_call(Collective collective) const {
    switch (collective) {
      case Collective::kAllToAll: return static_cast<bool>(nccl_.ncclAlltoAll);
      case Collective::kGather: return static_cast<bool>(nccl_.ncclGather);
      case Collective::kScatter: return static_cast<bool>(nccl_.ncclScatter);
      default: return !is_exchange(collective);
    }
  }

  void issue(Slot& slot, const Call& call) {
    const void* in = call.input;
    void* out = call.output;
    size_t count = call.count;
    auto type = static_cast<int>(call.type);
    int op = call.op == Op::kMulSum ? mulsum(slot, call) : static_cast<int>(call.op);
    switch (call.collective) {
      case Collective::kAllReduce: return nccl_.ncclAllReduce(in, out, count, type, op, slot.comm, slot.stream);
      case Collective::kReduce: return nccl_.ncclReduce(in, out, count, type, op, call.root, slot.comm, slot.stream);
      case Collective::kBroadcast: return nccl_.ncclBroadcast(in, out, count, type, call.root, slot.comm, slot.stream);
      case Collective::kAllGather: return nccl_.ncclAllGather(in, out, count, type, slot.comm, slot.stream);
      case Collective::kGather: return nccl_.ncclGather(in, out, count, type, call.root, slot.comm, slot.stream);
      case Collective::kReduceScatter: return nccl_.ncclReduceScatter(in, out, count, type, op, slot.comm, slot.stream);
      case Collective::kScatter: return nccl_.ncclScatter(in, out, count, type, call.root, slot.comm, slot.stream);
      default: return nccl_.ncclAlltoAll(in, out, count, type, slot.comm, slot.stream);
    }
  }

  int mulsum(Slot& slot, const Call& call) {
    auto [entry, added] = slot.mulsums.try_emplace(call.type);
    if (added) {
      uint64_t factor = encode(call.type, mulsum_factor(call.rank));
      nccl_.ncclRedOpCreatePreMulSum(&entry->second, &factor, static_cast<int>(call.type), nccl::kHostScalar,
                                     slot.comm);
    }
    return entry->second;
  }

  void post_round(const Slot& slot, const Call& call, int index) {
    plan_round(call, index, round_);
    if (round_.own.bytes > 0) {
      round_.sends.push_back({call.rank, round_.own.from, round_.own.bytes});
      round_.receives.push_back({call.rank, round_.own.to, round_.own.bytes});
    }
    for (auto [peer, data, bytes] : round_.sends) nccl_.ncclSend(data, bytes, kByteType, peer, slot.comm, slot.stream);
    for (auto [peer, data, bytes] : round_.receives)
      nccl_.ncclRecv(data, bytes, kByteType, peer, slot.comm, slot.stream);
  }

  void check_work() const override {
    for (const Slot& slot : slots_) {
      int result = 0;
      nccl_.ncclCommGetAsyncError(slot.comm, &result);
      if (result != nccl::kNcclInProgress) nccl::check(result, "an operation");
    }
  }

  static void drop_graph(Slot& slot) {
    if (slot.executable != nullptr) driver().cuGraphExecDestroy.attempt(std::exchange(slot.executable, nullptr));
    if (slot.graph != nullptr) driver().cuGraphDestroy.attempt(std::exchange(slot.graph, nullptr));
  }

  void release(const Slot& slot, const Buffer& buffer) const {
    if (buffer.handle != nullptr) {
      (options_.registration == kSymmetric ? nccl_.ncclCommWindowDeregister : nccl_.ncclCommDeregister)
          .unchecked(slot.comm, buffer.handle);
    }
    if (nccl_.ncclMemAlloc) nccl_.ncclMemFree.unchecked(buffer.data);
  }

  const nccl::Library& nccl_ = nccl::library();
  const Options& options_;
  std::vector<Slot> slots_;
  Round round_;
};

}  // namespace

std::unique_ptr<Lane> make_nccl_lane(std::span<const Gpu> gpus, std::span<const nccl::Comm> comms,
                                     const Options& options, Job& job) {
  return std::make_unique<NcclLane>(gpus, comms, options, job);
}

}  // namespace sennit::perf
