#pragma once

#include "tests/contract/rig/communicator.h"
#include "tests/contract/rig/rank.h"
#include "tests/contract/rig/reference.h"

namespace contract {

// One member's CollNet comm.
class Member : public Comm {
 public:
  // Connects and then closes the listener. As in NCCL, the handles are gone once `connect` has returned, and a failure
  // leaves the listener open.
  Member(Communicator& communicator, const Listener& listener, const std::vector<Handle>& handles, int index);
  // Of all ranks of a job, which all call this.
  Member(Communicator& communicator, Rank& rank);
  Member(const Member&) = delete;
  Member& operator=(const Member&) = delete;
  ~Member() { close(); }

  int index() const { return index_; }
  int size() const { return size_; }
  Reference reference(Type type = kF32, Op op = kSum) const { return {type, op, size_, index_}; }
  void close();

  // For what a collective returned: refusing a call fails the test, since NCCL then stops testing the earlier ones.
  Request taken(const char* call, void* request) const;

  Request all_reduce(Bytes send, Bytes receive, Type type, Op op, void* send_region, void* receive_region) const;

  // One call with buffers of its own, checked against the reference.
  void expect_all_reduce(size_t count, Type type = kF32, Op op = kSum, bool in_place = false) const;

 private:
  void connect(const Listener& listener, const std::vector<Handle>& handles);

  int index_;
  int size_ = 0;
};

}  // namespace contract
