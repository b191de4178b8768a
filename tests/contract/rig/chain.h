#pragma once

// An all-reduce as NCCL's CollNetChain algorithm hands it to the plugin, with one GPU per node.

#include <deque>
#include <list>

#include "tests/contract/rig/member.h"

namespace contract {

// The area that all calls of a CollNet comm use: a send half and a receive half, with 4 MiB per channel in each.
// The whole of it is registered twice per channel.
class Staging {
 public:
  static constexpr size_t kSlots = 8;

  Staging(const Member& member, size_t channels);

  const Member& member() const { return member_; }
  size_t channels() const { return channels_; }
  Buffer& area() { return area_; }
  std::list<Registration>& registrations() { return registrations_; }

  std::byte* slot(bool receives, size_t step, size_t channel) const;
  void* region(bool receives, size_t channel) const;

 private:
  const Member& member_;
  size_t channels_;
  Buffer area_;
  std::list<Registration> registrations_;
};

// Each step makes one call per group of up to eight channels, and each group has up to eight calls in flight. Calls
// cover whole chunks, so the last ones are padded, with NaNs and the like. When a call is done, its result and its send
// range are checked, and both are overwritten at once.
class Chain {
 public:
  Chain(Staging& staging, size_t bytes, Type type = kF32, Op op = kSum);

  // Posts all that the window allows, testing nothing.
  void post();
  // Posts, and tests the oldest call of each group once. True if one was done.
  bool advance();
  bool done() const { return finished_ == calls(); }
  void finish();

  size_t calls() const { return steps_ * groups_.size(); }
  size_t posted() const { return posted_; }

 private:
  struct Call {
    Bytes send;
    Bytes receive;
    size_t position;
    size_t real_bytes;
    Request request;
  };

  void retire(const Call& call) const;

  Staging& staging_;
  size_t bytes_;
  Reference values_;
  Pattern padding_;
  size_t channels_;
  size_t chunk_;
  size_t steps_;
  std::vector<std::deque<Call>> groups_;
  size_t posted_ = 0;
  size_t finished_ = 0;
};

}  // namespace contract
