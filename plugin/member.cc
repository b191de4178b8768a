#include "plugin/member.h"

#include <algorithm>
#include <climits>

#include "collectives/device/gpu.h"
#include "plugin/entry.h"
#include "plugin/profiler.h"

namespace sennit::plugin {
namespace {

// NCCL does not say of how large an all-reduce a call is a chunk. The tuner keeps those under kLeastNarrowedBytes away,
// and no larger one has smaller chunks than this.
constexpr size_t kLeastChunkOfLargeSum = size_t{32} << 10;

device::Memory memory_of(const Operand& operand, size_t bytes) {
  if (bytes == 0) return {};
  if (operand.registration == nullptr) fail(Fault::kInvalidArgument, "a buffer came without its memory handle");
  require_registered(operand.data, bytes, operand.registration);
  return {!operand.registration->on_gpu, operand.registration->pinned};
}

}  // namespace

void shares_of(const Window& window, int ranks, size_t element_bytes, std::vector<uint64_t>& into) {
  size_t total = 0;
  bool inside = !__builtin_mul_overflow(window.bytes_per_rank, ranks, &total) && window.offset <= total &&
                window.bytes <= total - window.offset;
  bool whole = (window.bytes_per_rank | window.offset | window.bytes) % element_bytes == 0;
  if (!inside || !whole) {
    fail(Fault::kInvalidArgument, "a window of {} bytes at {} does not fit {} blocks of {} bytes in elements of {}",
         window.bytes, window.offset, ranks, window.bytes_per_rank, element_bytes);
  }
  auto edge = [&](size_t rank) {
    return std::clamp(rank * window.bytes_per_rank, window.offset, window.offset + window.bytes);
  };
  into.resize(ranks);
  for (size_t rank = 0; rank < into.size(); ++rank) into[rank] = (edge(rank + 1) - edge(rank)) / element_bytes;
}

GpuSeat::GpuSeat(std::shared_ptr<Engine> engine, cuda::Context context, int pointer_kinds)
    : engine_(std::move(engine)), gpu_(engine_->gpu(context)), pointer_kinds_(pointer_kinds) {
  gpu_.reserve();
}

GpuSeat::~GpuSeat() { gpu_.unreserve(); }

cuda::Context GpuSeat::context() const { return gpu_.context(); }

Member::Member(std::unique_ptr<Group> group, net::Endpoint& endpoint, int priority, std::atomic<bool>& used,
               std::unique_ptr<GpuSeat> seat)
    : Comm(seat ? seat->pointer_kinds() : abi::kHostMemory),
      seat_(std::move(seat)),
      group_(std::move(group)),
      endpoint_(endpoint),
      used_(used) {
  call_.priority = priority;
  // Even for host buffers, because NCCL chooses the memory for each head and direction, and all need one plan.
  call_.shape.on_device = seat_ != nullptr;
}

void Member::require_usable(const void* data) const {
  if (!seat_) return;
  cuda::ContextScope scope(seat_->context());
  device::require_mapped(data);
}

Request* Member::all_reduce(Operand input, Operand output, size_t count, DataType type, ReduceOp op) {
  if (count > INT_MAX / size_of(type)) {
    fail(Fault::kInvalidArgument, "{} elements of {} are more than test can report", count, name_of(type));
  }
  std::scoped_lock lock(mutex_);
  Shape& shape = begin_call(Collective::kAllReduce, type, op);
  shape.count = count;
  if (count * size_of(type) >= kLeastChunkOfLargeSum) shape.sum_bytes = kLeastNarrowedBytes;
  return post(input, count * size_of(type), output, count * size_of(type));
}

Request* Member::all_gather(Operand share, Operand whole, const Window& window) {
  std::scoped_lock lock(mutex_);
  Shape& shape = begin_call(Collective::kAllGather, DataType::kUint8, ReduceOp::kSum);
  shares_of(window, group_->size(), 1, shape.shares);
  return post(share, shape.shares[group_->rank()], whole, window.bytes);
}

Request* Member::reduce_scatter(Operand whole, Operand share, const Window& window, DataType type, ReduceOp op) {
  std::scoped_lock lock(mutex_);
  Shape& shape = begin_call(Collective::kReduceScatter, type, op);
  shares_of(window, group_->size(), size_of(type), shape.shares);
  shape.sum_bytes = window.bytes_per_rank * group_->size();
  return post(whole, window.bytes, share, shape.shares[group_->rank()] * size_of(type));
}

Shape& Member::begin_call(Collective collective, DataType type, ReduceOp op) {
  Shape& shape = call_.shape;
  shape.collective = collective;
  shape.type = type;
  shape.op = op;
  shape.count = shape.sum_bytes = 0;
  shape.shares.clear();
  return shape;
}

Request* Member::post(Operand input, size_t input_bytes, Operand output, size_t output_bytes) {
  if (free_.empty()) {
    free_.push_back(&slots_.emplace_back());
    used_ = true;
  }
  Slot& slot = *free_.back();
  call_.input = input_bytes != 0 ? input.data : nullptr;
  call_.output = output_bytes != 0 ? output.data : nullptr;
  if (seat_) {
    call_.device = std::make_shared<device::Access>(
        device::Access{nullptr, memory_of(input, input_bytes), memory_of(output, output_bytes)});
  }
  slot.collective = call_.shape.collective;
  if (Profiler::running() != nullptr) slot.posted = Clock::now();
  // Whatever the outcome, the call must not keep a registration alive.
  try {
    slot.operation = group_->post(call_);
  } catch (...) {
    call_.device.reset();
    throw;
  }
  call_.device.reset();
  slot.member = this;
  slot.input = Region::of(input.data, input_bytes);
  slot.output = Region::of(output.data, output_bytes);
  free_.pop_back();
  return &slot;
}

std::optional<size_t> Member::Slot::test() {
  std::scoped_lock lock(member->mutex_);
  if (failure) throw Error(*failure);
  bool done = false;
  try {
    done = member->group_->test(operation);
  } catch (...) {
    operation = nullptr;
    failure = current_error();
    throw;
  }
  // sennit's work may be stuck behind NCCL's kernel, which ends only once NCCL has heard of the failure.
  if (!done && member->seat_) member->group_->report_failure();
  if (!done) return std::nullopt;
  operation = nullptr;
  member->free_.push_back(this);
  size_t bytes = std::max(input.size, output.size);
  if (posted) guarded("the trace", [&] { member->trace(*this, bytes); });
  return bytes;
}

// NCCL tells the profiler when a CollNet transfer starts, but never when it ends.
void Member::trace(const Slot& finished, size_t bytes) {
  Profiler* profiler = Profiler::running();
  if (profiler == nullptr || !finished.posted) return;
  Timeline& timeline = profiler->timeline();
  if (!row_) row_ = timeline.add_row(text("CollNet: head {} of {}", group_->rank(), group_->size()), "collnet");
  timeline.span(*row_, name_of(finished.collective), *finished.posted, text(R"("bytes":{})", bytes));
}

// NCCL registers its staging area many times and frees it after the first deregistration, so the handle is no guide.
void Member::stop_using(const Registration& registered) {
  std::scoped_lock lock(mutex_);
  bool in_use = std::ranges::any_of(slots_, [&](const Slot& slot) {
    return slot.operation != nullptr &&
           (slot.input.overlaps(registered.region) || slot.output.overlaps(registered.region));
  });
  if (in_use) group_->cancel_open("NCCL released the buffers of open calls, as it does when a communicator is aborted");
}

}  // namespace sennit::plugin
