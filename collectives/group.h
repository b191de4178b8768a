#pragma once

#include <array>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "collectives/shape.h"
#include "net/endpoint.h"

namespace sennit {

struct Call {
  Shape shape;  // `in_place` is worked out from the pointers
  const void* input = nullptr;
  void* output = nullptr;
  int priority = 0;                              // higher goes first; may differ between ranks
  uint32_t tag = 0;                              // pairs a send with a receive
  alignas(8) std::array<std::byte, 8> factor{};  // if the shape is premultiplied: one element of its type
};

// A rank's endpoint, and the memory that the blocks of all its groups share.
class Engine {
 public:
  Engine(const Settings& settings, net::Host host);
  net::Endpoint& endpoint();
};

// A posted call. Its group owns it until test or wait has reported its end.
class Operation;

// An all-reduce whose all-gather waits to be released, block by block. Its group owns it until the last release.
class Held;

class Group;
Group& group_of(const Operation& operation);
Group& group_of(const Held& held);

struct Range {
  uint64_t offset = 0;
  uint64_t count = 0;
};

uint64_t blocks_of(const Held& held);
// This rank's elements of a block. Throws if there is no such block.
Range part_of(const Held& held, uint64_t block);

// One rank's membership of a group. Several members of one group may share an engine. Thread-safe, but all ranks must
// post a group's collectives in the same order. Call everything without the endpoint's lock.
// A failure is final: it ends every operation on every member, and later calls throw it again.
class Group {
 public:
  explicit Group(std::shared_ptr<Engine> engine);

  // Cancels what is open, and never waits for a peer.
  ~Group();

  // What the other members need for `join`.
  net::Contact contact() const;

  // Blocks, up to the start-up limit, until all members have joined and agree on the settings. It returns on all of
  // them or throws on all of them.
  void join(std::span<const net::Contact> members, int rank);

  // A collective. Ranks of one colour form a group, ordered by key and then by rank. A negative colour gives null.
  std::unique_ptr<Group> split(int color, int key);

  int rank() const;
  int size() const;

  // How long an operation may go without progress while its peers live. Starts as SENNIT_TIMEOUT.
  void set_timeout(std::optional<Duration> timeout);

  // Never refuses for lack of room. Throws on bad arguments, having started nothing.
  Operation* post(const Call& call);

  // Post and wait in one.
  void run(const Call& call);

  // Starts the reduction of an all-reduce, in blocks of `block_count` elements (0: one block).
  std::pair<Held*, Operation*> hold(const Call& call, uint64_t block_count);
  Operation* release(Held* held, uint64_t block, int priority);

  // These two drive progress. Once they return true, return from waiting or throw, the operation is gone.
  bool test(Operation* operation);
  void wait(Operation* operation);

  // Fails the group here and on the other members. On return no caller's memory is in use.
  void abort(const std::string& reason);

  // As abort, but silent if nothing is open: for a teardown that may be an orderly one.
  void cancel_open(const std::string& reason);
};

}  // namespace sennit
