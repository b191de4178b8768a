#include "backend.h"

#include <pybind11/pybind11.h>

#include <algorithm>

#include "interpreter.h"
#include "join.h"

namespace sennit::pytorch {

Backend::Backend(c10d::Store& store, int rank, int size, std::chrono::milliseconds timeout, std::string gloo_interfaces,
                 bool in_order)
    : c10d::Backend(rank, size),
      gloo_interfaces_(std::move(gloo_interfaces)),
      options_(c10::make_intrusive<Options>("sennit", timeout)) {
  TORCH_CHECK_VALUE(timeout >= kNoTimeout, "a process group's timeout must not be negative");
  WithoutGil unlocked;
  membership_ = Membership::adopt(join(store, rank, size, timeout, gloo_interfaces_), in_order);
  membership_->set_timeout(to_seconds(timeout));
  init();
}

Backend::~Backend() {
  // A forked child must not touch its parent's group. And when Python shuts down, the exit handler has let the jobs
  // end: failing the rest would only wake daemon threads. Either way the process's end frees everything.
  if (membership_->inherited() || Py_IsInitialized() == 0) {
    static_cast<void>(new std::shared_ptr<Membership>(membership_));  // NOLINT(bugprone-unhandled-exception-at-new)
    return;
  }
  try {
    membership_->close(false);
  } catch (const std::exception&) {
    // Ctrl-C has cut the wait short.
  }
}

void Backend::setTimeout(std::chrono::milliseconds timeout) {
  membership_->set_timeout(to_seconds(timeout));
  options_->timeout = timeout;
}

// Scripts call it in a `finally` block, where the peers may be waiting elsewhere for good.
void Backend::shutdown() {
  bool failing = false;
  if (Py_IsInitialized() != 0) {
    pybind11::gil_scoped_acquire interpreter;
    failing = pybind11::module_::import("sennit._backend").attr("is_failing")().cast<bool>();
  }
  membership_->close(failing);
  if (!failing) membership_->raise_unreported();
}

c10d::ErrorType Backend::getError() {
  switch (membership_->failure()) {
    case SENNIT_OK: return c10d::ErrorType::SUCCESS;
    case SENNIT_TIMED_OUT: return c10d::ErrorType::TIMEOUT;
    default: return c10d::ErrorType::COMM_ERROR;
  }
}

c10::intrusive_ptr<c10d::Backend> Backend::split(const c10::intrusive_ptr<c10d::Store>& store,
                                                 const std::vector<int>& ranks,
                                                 const c10::intrusive_ptr<Options>& options) {
  for (int rank : ranks) {
    TORCH_CHECK_VALUE(rank >= 0 && rank < size_, "sennit:split_group: ", rank, " is not a rank of the parent group");
  }
  auto mine = std::ranges::find(ranks, rank_);
  if (mine == ranks.end()) return nullptr;
  return merge(store->clone(), options, static_cast<int>(mine - ranks.begin()), static_cast<int>(ranks.size()));
}

c10::intrusive_ptr<c10d::Backend> Backend::merge(const c10::intrusive_ptr<c10d::Store>& store,
                                                 const c10::intrusive_ptr<Options>& options, const int& rank,
                                                 const int& size) {
  return c10::make_intrusive<Backend>(*store, rank, size, options->timeout, gloo_interfaces_, membership_->in_order());
}

void Backend::abort() {
  if (membership_->inherited()) return;
  membership_->abort("the program called abort");
  membership_->close(true);
}

}  // namespace sennit::pytorch
