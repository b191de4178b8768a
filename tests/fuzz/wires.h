#pragma once

#include <functional>

#include "tests/fuzz/dice.h"
#include "tests/fuzz/link_pair.h"

namespace sennit::fuzz {

struct ForgedFrame {
  net::Header header;
  std::string payload;  // as long as the header says
};

// May change a frame that the peer is about to send. The rail then frames it properly.
using Forger = std::function<void(ForgedFrame&)>;

// A real rail at each end of a pair, and what lies between them.
class Wire {
 public:
  virtual ~Wire() = default;
  // Passes some of the bytes on, if that is left to the test. False if there were none.
  virtual bool move(Dice& /*dice*/) { return false; }
  // Mutates the rail's own framing, on its way to the victim.
  virtual void damage(Dice& dice) = 0;
};

// TCP's rails, over Unix streams that arrive in arbitrary pieces.
std::unique_ptr<Wire> lay_stream(net::Poller& poller, LinkPair& pair, uint64_t epoch, Forger forger);
std::unique_ptr<Wire> lay_shared_memory(net::Poller& poller, LinkPair& pair, uint64_t epoch, Forger forger);
std::unique_ptr<Wire> lay_verbs(Machine& victims, Machine& peers, LinkPair& pair, uint64_t epoch, Forger forger);

// Until nothing moves, and the threads that it started, which connect queue pairs, have ended.
void run_until_quiet(net::Poller& poller, LinkPair& pair, Wire& wire, Dice& dice);

}  // namespace sennit::fuzz
