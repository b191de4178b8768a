#pragma once

#include <utility>

#include "base/list.h"
#include "net/transfer.h"

namespace sennit::net {

// Holds callbacks back until no link is in the middle of something, so that they are free to post and cancel.
class Completions {
 public:
  static Link* link_of(const Transfer& transfer) { return transfer.link_; }

  void begin(Transfer& transfer, Link& link) {
    transfer.link_ = &link;
    ++pending_;
  }

  void finish(Transfer& transfer) { due_.push_back(transfer); }
  void fail(Transfer& transfer, Failure failure) {
    transfer.failure_ = std::move(failure);
    due_.push_back(transfer);
  }

  // The transfer's callback will not run.
  void forget(Transfer& transfer) {
    List<Transfer>::remove(transfer);
    transfer.failure_.reset();
    transfer.pinned_.reset();
    transfer.link_ = nullptr;
    --pending_;
  }

  bool any_pending() const { return pending_ > 0; }
  bool any_due() const { return !due_.empty(); }

  void run(bool stop_at_failure) {
    while (Transfer* transfer = due_.first()) {
      if (transfer->failure_) {
        if (stop_at_failure) return;
        Failure failure = std::move(*transfer->failure_);
        forget(*transfer);
        transfer->on_failed(failure);
      } else {
        forget(*transfer);
        transfer->on_done();
      }
    }
  }

 private:
  List<Transfer> due_;
  size_t pending_ = 0;
};

// The failure of a transfer whose other end has another signature, or a size that does not fit.
inline Failure mismatch(const Signature& mine, const Signature& theirs, uint64_t message, uint64_t capacity) {
  if (mine != theirs) return {Error(Fault::kMismatch, "the two ends of a transfer disagree about it"), theirs};
  return {Error(Fault::kMismatch, text("a message of {} bytes met a receive of {} bytes", message, capacity)), {}};
}

}  // namespace sennit::net
