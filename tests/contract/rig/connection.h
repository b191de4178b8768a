#pragma once

#include "tests/contract/rig/communicator.h"
#include "tests/contract/rig/rank.h"

namespace contract {

// One end of a net connection in the making. NCCL polls it until it yields a comm.
class Attempt {
 public:
  // The sending end works on a copy of the handle, the same at each try. The receiving end closes its listener as soon
  // as it has accepted.
  Attempt(Communicator& owner, const Handle& handle, int device = 0);
  Attempt(Communicator& owner, const Listener& listener);

  // NCCL passes either a null pointer for the device handle, or a pointer to a null one.
  bool poll(bool offer_device_handle = true);
  void finish();

  bool sends() const { return listener_ == nullptr; }
  const Comm& comm() const { return comm_; }

 private:
  Comm comm_;
  Buffer handle_{kHandleBytes};
  void* listener_ = nullptr;
  int device_ = 0;
};

// One end of a net connection.
class Connection : public Comm {
 public:
  explicit Connection(Attempt& attempt);
  // Between the two ranks of a job, which both call this.
  Connection(Communicator& communicator, Rank& rank, int sender = 0);
  Connection(const Connection&) = delete;
  Connection& operator=(const Connection&) = delete;
  ~Connection() { close(); }

  bool sends() const { return sends_; }
  void close();

  // A send or a receive, whichever this end does. Within NCCL's limits a call must be taken at once.
  Request post(Bytes bytes, const Registration& registration, int tag = 0) const;
  // With the mark of a message whose flags the GPU polls.
  Request post_marked(Bytes bytes, const Registration& registration) const;

  // Message `number` of a test: the sender writes it before posting, and the receiver checks it once done.
  Request post_message(Bytes bytes, const Registration& registration, size_t number) const;
  void finish_message(Request& request, Bytes bytes, size_t number) const;
  // Both in one, with a buffer of its own.
  void pass_message(size_t size, size_t number = 0) const;

 private:
  void adopt(Attempt& attempt);
  Request start(Bytes bytes, void* region, int tag, void* request) const;

  bool sends_ = false;
};

// Connects a communicator to itself and passes a message.
void expect_net_works(Communicator& communicator);

}  // namespace contract
