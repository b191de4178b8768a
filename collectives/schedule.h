#pragma once

#include <cstdint>
#include <vector>

namespace sennit {

enum class Space : uint8_t { kInput, kOutput, kScratch };

struct Place {
  Space space = Space::kInput;
  uint64_t offset = 0;  // bytes from the start of the call's buffer, or of the block's scratch memory
};

// What messages hold.
enum class Coding : uint8_t {
  kPlain,
  // The call's buffers hold float32, and messages and scratch memory bfloat16. Steps convert as they go, and all
  // their offsets and sizes count two bytes for an element. Only scratch memory is sent.
  kNarrowed,
  // As kPlain, but a message of float32 goes as bfloat16 if that loses nothing. For a direct all-gather.
  kPacked,
};

enum class Action : uint8_t {
  kSend,     // `place` to `peer`. Done when `place` may be overwritten
  kReceive,  // from `peer` into `place`, which may be written from the moment the step starts
  kReduce,   // the sources, in order, into `place`
  kScale,    // the one source times this rank's factor into `place`
  kCopy,     // the one source into `place`. One of no bytes only joins its predecessors
  kTally,    // the servers that this rank has given up, and those in the sources, into `place`. All are ServerSets
};

struct Step {
  Action action = Action::kCopy;
  Place place;
  uint64_t bytes = 0;

  // kSend and kReceive. The tag is below 65534, and unique per block, peer and direction.
  int peer = 0;
  uint32_t tag = 0;

  // Nothing in this call reads `place` after this step, so large calls may store it past the cache.
  bool final = false;

  // kReduce, and a kSend to a server, which is to divide so. With `echoes`, the result is also stored at `echo`, in
  // scratch memory, for later steps to read.
  uint32_t divisor = 1;
  bool echoes = false;
  Place echo;

  uint32_t waits_for = 0;  // how many steps must be done before this one starts
  uint32_t first_source = 0, sources = 0;
  uint32_t first_successor = 0, successors = 0;
};

// One rank's part in one block of a call. Steps that wait for nothing start at once, in this order.
// If a receive into scratch memory has a kReduce as its only successor, nothing else reads that memory: the executor
// may then reduce the message where the transport holds it.
struct Schedule {
  std::vector<Step> steps;
  std::vector<Place> sources;
  std::vector<uint32_t> successors;
  uint64_t scratch_bytes = 0;
  // It ends with a ServerSet at the start of scratch memory, on which a second schedule depends. That keeps the memory.
  bool has_sequel = false;
};

}  // namespace sennit
