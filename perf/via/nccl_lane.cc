#include "perf/via/nccl_lane.h"

#include <algorithm>
#include <bit>
#include <map>

#include "perf/pattern.h"
#include "perf/via/exchange.h"

namespace sennit::perf {
namespace {

constexpr int kByteType = static_cast<int>(DataType::kUint8);

gpu::Address address_of(const std::byte* memory) { return std::bit_cast<gpu::Address>(memory); }

class NcclLane final : public Lane {
 public:
  NcclLane(std::span<const GpuRank> ranks, const Options& options, Job& job) : options_(options), job_(job) {
    for (const GpuRank& rank : ranks) {
      slots_.push_back({.context = rank.context, .comm = rank.comm});
      cuda_.cuCtxSetCurrent(rank.context);
      if (options.null_stream == 0) cuda_.cuStreamCreate(&slots_.back().stream, gpu::kNonBlockingStream);
    }
  }

  ~NcclLane() override {
    for (Slot& slot : slots_) {
      cuda_.cuCtxSetCurrent.unchecked(slot.context);
      drop_graph(slot);
      for (gpu::Event event : slot.events) cuda_.cuEventDestroy_v2.unchecked(event);
      for (const Buffer& buffer : slot.buffers) release(slot, buffer);
      if (slot.stream != nullptr) cuda_.cuStreamDestroy_v2.unchecked(slot.stream);
    }
  }

  std::byte* allocate(int slot, uint64_t bytes) override {
    Slot& owner = enter(slot);
    Buffer buffer{.bytes = bytes};
    if (nccl_.ncclMemAlloc) {
      nccl_.ncclMemAlloc(&buffer.data, bytes);
    } else {
      gpu::Address address = 0;
      cuda_.cuMemAlloc_v2(&address, bytes);
      buffer.data = std::bit_cast<void*>(address);
    }
    owner.buffers.push_back(buffer);
    return static_cast<std::byte*>(buffer.data);
  }

  void register_memory() override {
    if (options_.registration == kUnregistered) return;
    nccl_group([&] {
      for_each_slot([&](Slot& slot) {
        for (Buffer& buffer : slot.buffers) {
          if (options_.registration == kSymmetric) {
            nccl_.ncclCommWindowRegister(slot.comm, buffer.data, buffer.bytes, &buffer.handle, gpu::kSymmetricWindow);
          } else {
            nccl_.ncclCommRegister(slot.comm, buffer.data, buffer.bytes, &buffer.handle);
          }
        }
      });
    });
  }

  void zero(int slot, std::byte* memory, uint64_t bytes) override {
    gpu::Stream stream = enter(slot).stream;
    cuda_.cuMemsetD8Async(address_of(memory), 0, bytes, stream);
    cuda_.cuStreamSynchronize(stream);
  }

  void write(int slot, std::byte* memory, std::span<const std::byte> data) override {
    gpu::Stream stream = enter(slot).stream;
    cuda_.cuMemcpyHtoDAsync_v2(address_of(memory), data.data(), data.size(), stream);
    cuda_.cuStreamSynchronize(stream);
  }

  void read(int slot, const std::byte* memory, std::span<std::byte> data) override {
    gpu::Stream stream = enter(slot).stream;
    cuda_.cuMemcpyDtoHAsync_v2(data.data(), address_of(memory), data.size(), stream);
    cuda_.cuStreamSynchronize(stream);
  }

  void start(std::span<const Call> calls) override {
    bool by_messages = !has_own_call(calls[0].collective);
    for (int round = 0; round < rounds_of(calls[0]); ++round) {
      if (by_messages || calls.size() > 1) nccl_.ncclGroupStart();
      for (size_t slot = 0; slot < calls.size(); ++slot) {
        if (by_messages) {
          post_round(enter(slot), calls[slot], round);
        } else {
          issue(enter(slot), calls[slot]);
        }
      }
      if (by_messages || calls.size() > 1) nccl_.ncclGroupEnd();
    }
  }

  // Polls, since a stream whose peer is gone never ends.
  void wait() override {
    Patience patience(job_, options_.timeout);
    for_each_slot([&](Slot& slot) {
      int state = 0;
      while ((state = cuda_.cuStreamQuery.unchecked(slot.stream)) == gpu::kNotReady) {
        check_communicators();
        patience.idle();
      }
      cuda_.check(state, "cuStreamQuery");
    });
  }

  void begin_batch() override { nccl_.ncclGroupStart(); }
  void end_batch() override { nccl_.ncclGroupEnd(); }

  void reserve_marks(size_t count) override {
    for_each_slot([&](Slot& slot) {
      while (slot.events.size() < count) cuda_.cuEventCreate(&slot.events.emplace_back(), 0);
    });
  }

  void mark(size_t index) override {
    for_each_slot([&](Slot& slot) { cuda_.cuEventRecord(slot.events[index], slot.stream); });
  }

  double seconds_between(size_t earlier, size_t later) override {
    float longest = 0;
    for_each_slot([&](Slot& slot) {
      float milliseconds = 0;
      cuda_.cuEventElapsedTime(&milliseconds, slot.events[earlier], slot.events[later]);
      longest = std::max(longest, milliseconds);
    });
    return longest / 1e3;
  }

  // Thread-local, since NCCL may connect, and so allocate, while it is captured.
  void begin_capture() override {
    for_each_slot([&](Slot& slot) { drop_graph(slot); });
    for_each_slot([&](Slot& slot) { cuda_.cuStreamBeginCapture_v2(slot.stream, gpu::kCaptureThreadLocal); });
  }

  void end_capture() override {
    for_each_slot([&](Slot& slot) { cuda_.cuStreamEndCapture(slot.stream, &slot.graph); });
    for_each_slot([&](Slot& slot) { cuda_.cuGraphInstantiateWithFlags(&slot.executable, slot.graph, 0); });
  }

  void replay() override {
    for_each_slot([&](Slot& slot) { cuda_.cuGraphLaunch(slot.executable, slot.stream); });
  }

 private:
  struct Buffer {
    void* data = nullptr;
    uint64_t bytes = 0;
    void* handle = nullptr;  // of its registration
  };
  struct Slot {
    gpu::Context context = nullptr;
    gpu::Comm comm = nullptr;
    gpu::Stream stream = nullptr;
    gpu::Graph graph = nullptr;
    gpu::GraphExec executable = nullptr;
    std::vector<Buffer> buffers{};
    std::vector<gpu::Event> events{};
    std::map<DataType, int> mulsums{};  // the communicator frees them
  };

  // Makes the slot's GPU the calling thread's current one.
  Slot& enter(size_t slot) {
    cuda_.cuCtxSetCurrent(slots_[slot].context);
    return slots_[slot];
  }

  template <class Action>
  void for_each_slot(const Action& action) {
    for (size_t slot = 0; slot < slots_.size(); ++slot) action(enter(slot));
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
      nccl_.ncclRedOpCreatePreMulSum(&entry->second, &factor, static_cast<int>(call.type), gpu::kHostScalar, slot.comm);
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

  void check_communicators() const {
    for (const Slot& slot : slots_) {
      int result = 0;
      nccl_.ncclCommGetAsyncError(slot.comm, &result);
      if (result != gpu::kNcclInProgress) nccl_.check(result, "an operation");
    }
  }

  void drop_graph(Slot& slot) const {
    if (slot.executable != nullptr) cuda_.cuGraphExecDestroy.unchecked(std::exchange(slot.executable, nullptr));
    if (slot.graph != nullptr) cuda_.cuGraphDestroy.unchecked(std::exchange(slot.graph, nullptr));
  }

  void release(const Slot& slot, const Buffer& buffer) const {
    if (buffer.handle != nullptr) {
      (options_.registration == kSymmetric ? nccl_.ncclCommWindowDeregister : nccl_.ncclCommDeregister)
          .unchecked(slot.comm, buffer.handle);
    }
    if (nccl_.ncclMemAlloc) {
      nccl_.ncclMemFree.unchecked(buffer.data);
    } else {
      cuda_.cuMemFree_v2.unchecked(std::bit_cast<gpu::Address>(buffer.data));
    }
  }

  const gpu::Cuda& cuda_ = gpu::cuda();
  const gpu::Nccl& nccl_ = gpu::nccl();
  const Options& options_;
  Job& job_;
  std::vector<Slot> slots_;
  Round round_;
};

}  // namespace

std::unique_ptr<Lane> make_nccl_lane(std::span<const GpuRank> ranks, const Options& options, Job& job) {
  return std::make_unique<NcclLane>(ranks, options, job);
}

}  // namespace sennit::perf
