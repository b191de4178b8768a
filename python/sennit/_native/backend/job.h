#pragma once

#include <ATen/core/LegacyTypeDispatch.h>
#include <c10/util/SmallVector.h>

#include <functional>
#include <optional>
#include <torch/csrc/distributed/c10d/Work.hpp>

#include "sennit.h"

namespace sennit::pytorch {

// The backend's own copies must not be seen by autograd, by version counters or by a script's dispatch modes.
struct Unobserved {
  at::AutoDispatchBelowADInplaceOrView below_autograd;
  c10::impl::ExcludeDispatchKeyGuard below_modes{c10::python_ks};
};

// Memory of the script's that a job reads or writes.
struct Use {
  uintptr_t begin = 0;
  uintptr_t end = 0;
  bool writes = false;
  bool by_engine = true;  // or else by a copy that no fence can order: one before the job starts, or after it ends

  bool clashes_with(const Use& other) const {
    return (writes || other.writes) && std::max(begin, other.begin) < std::min(end, other.end);
  }
};

enum class Role {
  kCollective,
  kSend,
  kReceive,
  kBlock,    // a reduction of the overlap layer's, which keeps its own buffers in order
  kRelease,  // the all-gather of such a block
};

// A checked call, ready to start.
struct Job {
  using Request = std::function<sennit_status(sennit_group*, sennit_request**)>;

  const char* title = nullptr;  // in errors and profiles
  c10d::OpType type = c10d::OpType::UNKNOWN;
  Role role = Role::kCollective;
  bool waited_for_at_once = false;
  bool follows_all = false;  // it ends only after the collectives before it
  double timeout = -1;       // in seconds, in place of the group's; 0 for none
  int peer = -1;

  // Only with CUDA tensors.
  std::optional<c10::Stream> stream;   // the caller's: the requests start after the work that is in it
  std::optional<c10::Stream> landing;  // the copies go into it

  c10::SmallVector<Request, 1> requests;
  c10::SmallVector<Use, 2> uses;
  c10::SmallVector<c10::Storage, 2> memory;   // that the requests use
  std::vector<std::function<void()>> copies;  // to make when they have all succeeded

  // What Work.result() gives. Futures give `lists` instead, if there are any.
  std::vector<at::Tensor> results;
  std::vector<std::vector<at::Tensor>> lists;

  bool is_point_to_point() const { return role == Role::kSend || role == Role::kReceive; }
};

}  // namespace sennit::pytorch
