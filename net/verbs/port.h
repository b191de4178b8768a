#pragma once

#include <string_view>

#include "base/descriptor.h"
#include "net/ibverbs.h"
#include "net/pinned.h"
#include "net/topology/topology.h"

namespace sennit::net::verbs {

// An open RDMA port and its protection domain. It never changes, so any thread may use it.
class Port {
 public:
  Port(RdmaPort facts, bool relaxed_ordering);

  const RdmaPort& facts() const { return facts_; }
  ibv_context* context() const { return context_.get(); }
  ibv_pd* domain() const { return domain_.get(); }
  bool relaxes_ordering() const { return relaxed_ordering_; }

  // Throws "cannot <action> on PORT: ...", with the locked-memory limit and its cure where that may be the cause.
  [[noreturn]] void fail_to(std::string_view action, int code, size_t bytes = 0) const;

 private:
  RdmaPort facts_;
  bool relaxed_ordering_;
  VerbsOwner<ibv_context> context_;
  VerbsOwner<ibv_pd> domain_;
};

// Memory that is registered with a port, which must outlive it.
class Region {
 public:
  // A payload's bytes may land in any order, since nobody looks before the completion that follows them.
  enum class Order { kStrict, kRelaxed };

  // Empty on failure, and errno is kept.
  static Region try_to_register(const Port& port, const LastingMemory& memory, Order order);

  Region() = default;
  Region(Region&&) = default;
  Region& operator=(Region&& other) noexcept;
  ~Region();

  explicit operator bool() const { return region_ != nullptr; }
  Pinned::Keys keys() const { return {region_->lkey, region_->rkey}; }

  // The host memory of all regions of this process.
  static size_t pinned_bytes();

 private:
  VerbsOwner<ibv_mr> region_;
  size_t counted_ = 0;
};

// Zeroed, registered memory of sennit's own, near its port. A forked child does not inherit it.
class OwnMemory {
 public:
  OwnMemory(const Port& port, size_t bytes);

  std::byte* data() const { return mapping_.get(); }
  Pinned::Keys keys() const { return region_.keys(); }

 private:
  struct Unmap {
    size_t bytes;
    void operator()(std::byte* data) const;
  };

  std::unique_ptr<std::byte, Unmap> mapping_;
  Region region_;
};

// Whether pinned pages stay the parent's across a fork, with the child getting a copy, as from Linux 5.12.
bool forks_copy_pinned_pages();

// The locked-memory limit, unless there is none or this process may exceed it.
std::optional<uint64_t> binding_memory_limit();

// A descriptor of sennit's own for one of libibverbs, which is made non-blocking.
Descriptor watchable_copy(int descriptor);

}  // namespace sennit::net::verbs
