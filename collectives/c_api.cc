// The C API's errors, groups and reductions.
#include "collectives/c_api.h"

#include <cstring>
#include <limits>

namespace sennit::c_api {
namespace {

static_assert(SENNIT_INVALID_ARGUMENT == static_cast<int>(Fault::kInvalidArgument));
static_assert(SENNIT_INTERNAL_ERROR == static_cast<int>(Fault::kInternal));
static_assert(SENNIT_FLOAT8_E5M2 == static_cast<int>(DataType::kFloat8E5M2) && SENNIT_FLOAT8_E5M2 + 1 == kDataTypes);
static_assert(SENNIT_AVG == static_cast<int>(ReduceOp::kAvg) && SENNIT_AVG + 1 == kReduceOps);
static_assert(SENNIT_BXOR == static_cast<int>(ReduceOp::kXor) && SENNIT_BXOR + 1 == kReduceOpsWithBitwise);

// Has no destructor, so that it still works in an exit handler.
thread_local std::array<char, 4096> last_error{};

}  // namespace

std::optional<Duration> checked_timeout(double seconds) {
  constexpr double kLongest = 1e9;  // further than this, a deadline could overflow the clock
  if (!(seconds >= 0)) fail(Fault::kInvalidArgument, "a timeout of {} s is not valid; use 0 or more", seconds);
  if (seconds == 0 || seconds > kLongest) return std::nullopt;
  return from_seconds(seconds);
}

sennit_status record_current_error() noexcept {
  Error error = current_error();
  last_error[std::string_view(error.what()).copy(last_error.data(), last_error.size() - 1)] = '\0';
  return static_cast<sennit_status>(error.fault());
}

sennit_op PremulSums::create(const void* factor, DataType type) {
  constexpr unsigned kSerials = std::numeric_limits<sennit_op>::max() / kSlots;
  static std::atomic<unsigned> created = 0;
  unsigned serial = 1 + created++ % kSerials;
  for (unsigned index = 0; index < kSlots; ++index) {
    Slot& slot = slots_[index];
    auto op = static_cast<sennit_op>(serial * kSlots + index);
    if (sennit_op expected = kFree; !slot.op.compare_exchange_strong(expected, op)) continue;
    slot.type = type;
    slot.factor = {};
    std::memcpy(slot.factor.data(), factor, size_of(type));
    return op;
  }
  fail(Fault::kInvalidArgument, "a group holds at most {} premultiplied sums; free one with sennit_op_destroy", kSlots);
}

void PremulSums::destroy(sennit_op op) { slots_[slot_of(op)].op = kFree; }

void PremulSums::apply(sennit_op op, Call& call) const {
  const Slot& slot = slots_[slot_of(op)];
  if (slot.type != call.shape.type) {
    fail(Fault::kInvalidArgument, "the premultiplied sum was made for {}, but the call's type is {}",
         name_of(slot.type), name_of(call.shape.type));
  }
  call.shape.op = ReduceOp::kSum;
  call.shape.premultiplied = true;
  call.factor = slot.factor;
}

size_t PremulSums::slot_of(sennit_op op) const {
  size_t index = static_cast<unsigned>(op) % kSlots;
  if (op == kFree || slots_[index].op != op) {
    fail(Fault::kInvalidArgument, "op {} is not one that sennit_op_create_premul_sum made for this group", op);
  }
  return index;
}

}  // namespace sennit::c_api

using namespace sennit::c_api;

const char* sennit_version() { return SENNIT_VERSION; }

const char* sennit_last_error() { return last_error.data(); }

sennit_status sennit_group_split(sennit_group* parent, int color, int key, sennit_group** group) {
  return guarded([&] {
    *required(group, "group") = nullptr;
    if (auto member = required(parent, "parent")->member->split(color, key)) {
      *group = new sennit_group(std::move(member));
    }
  });
}

int sennit_group_rank(const sennit_group* group) { return group != nullptr ? group->member->rank() : -1; }

int sennit_group_size(const sennit_group* group) { return group != nullptr ? group->member->size() : -1; }

sennit_status sennit_group_set_timeout(sennit_group* group, double seconds) {
  return guarded([&] { required(group, "group")->member->set_timeout(checked_timeout(seconds)); });
}

sennit_status sennit_group_abort(sennit_group* group, const char* reason) {
  return guarded([&] { required(group, "group")->member->abort(reason != nullptr ? reason : "no reason given"); });
}

void sennit_group_destroy(sennit_group* group) { delete group; }

sennit_status sennit_op_create_premul_sum(sennit_group* group, const void* factor, sennit_type type, sennit_op* op) {
  return guarded([&] {
    required(op, "op");
    *op = required(group, "group")->premul_sums.create(required(factor, "factor"), checked_type(type));
  });
}

sennit_status sennit_op_destroy(sennit_group* group, sennit_op op) {
  return guarded([&] { required(group, "group")->premul_sums.destroy(op); });
}
