#pragma once

#include <array>
#include <atomic>
#include <memory>

#include "base/error.h"
#include "collectives/group.h"
#include "sennit.h"

// What the files that implement include/sennit.h share.
namespace sennit::c_api {

// Inside a catch block: keeps the exception's text as this thread's last error, and returns its status.
sennit_status record_current_error() noexcept;

// Every entry point runs its work in this, so that no exception reaches C.
template <class Work>
sennit_status guarded(const Work& work) noexcept {
  try {
    work();
    return SENNIT_OK;
  } catch (...) {
    return record_current_error();
  }
}

template <class T>
T* required(T* pointer, const char* name) {
  if (pointer == nullptr) fail(Fault::kInvalidArgument, "the argument '{}' must not be NULL", name);
  return pointer;
}

inline DataType checked_type(sennit_type type) {
  if (type < 0 || type >= kDataTypes) {
    fail(Fault::kInvalidArgument, "type {} does not exist; use SENNIT_INT8 (0) to SENNIT_FLOAT8_E5M2 (11)", type);
  }
  return static_cast<DataType>(type);
}

// Empty for no limit.
std::optional<Duration> checked_timeout(double seconds);

// A request is the operation itself.
inline sennit_request* handle_of(Operation* operation) { return reinterpret_cast<sennit_request*>(operation); }
inline Operation* operation_of(sennit_request* request) {
  return reinterpret_cast<Operation*>(required(request, "request"));
}

// What sennit_internal_on_stream said.
struct OnStream {
  const Group* group = nullptr;
  cuda::Stream stream = nullptr;
  std::optional<int> ordinal;

  void apply(Group& to, Call& call) const;
};

// Until this is set, calls do not look for a note, which spares those on host memory a thread-local variable.
inline std::atomic<bool> streams_are_used{false};
std::optional<OnStream> take_noted_stream();

// Every call that starts an operation does this first.
inline std::optional<OnStream> take_stream() {
  return streams_are_used.load(std::memory_order_relaxed) ? take_noted_stream() : std::nullopt;
}

// A group's premultiplied sums. Lock-free. An op holds its slot's number and a serial number of the process, so that
// one that was destroyed, or belongs to another group, is refused.
class PremulSums {
 public:
  sennit_op create(const void* factor, DataType type);
  void destroy(sennit_op op);

  // Makes `call`, whose type is set, a sum with the factor of `op`.
  void apply(sennit_op op, Call& call) const;

 private:
  static constexpr unsigned kSlots = 256;
  static constexpr sennit_op kFree = 0;

  struct Slot {
    std::atomic<sennit_op> op = kFree;
    DataType type = DataType::kUint8;
    decltype(Call::factor) factor{};
  };

  size_t slot_of(sennit_op op) const;

  std::array<Slot, kSlots> slots_;
};

}  // namespace sennit::c_api

struct sennit_group {
  explicit sennit_group(std::unique_ptr<sennit::Group> joined) : member(std::move(joined)) {}

  std::unique_ptr<sennit::Group> member;
  sennit::c_api::PremulSums premul_sums;
};
