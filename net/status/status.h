#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "net/link/traffic.h"

namespace sennit::net {

// A snapshot of one endpoint, for `sennit top`. It holds no secret and no payload.
struct Status {
  struct Queue {
    uint64_t bytes = 0;  // posted to links, and not yet delivered
    uint64_t operations = 0;
  };

  // A group, or NCCL's traffic with one peer.
  struct Activity {
    std::string name;
    int rank = -1;  // of `ranks`; -1 outside a group
    int ranks = 0;
    uint64_t started = 0;   // collectives or messages, so far
    std::string operation;  // the oldest open one; empty when idle
    std::string waits_for;
    uint64_t still_milliseconds = 0;  // since it last moved
    std::string failure;
  };

  // A job in the order in which those that share a NIC send.
  struct Contender {
    std::string job;
    int level = 0;
    int own = 0;  // 1 for this endpoint's
    std::string reason;
  };

  struct Sharing {
    uint64_t yielded_milliseconds = 0;
    std::string why_not;  // if it has links to other hosts, and takes no turns
  };

  std::string job;
  std::string program;
  uint64_t microseconds = 0;  // by the steady clock
  std::map<std::string, Traffic> rails;
  std::map<int, Queue> queues;  // by priority
  std::vector<Activity> activities;
  uint64_t left_out = 0;  // activities
  Sharing sharing;
  std::vector<Contender> order;  // first to last; empty if it takes no turns
};

// Lines of tab-separated fields, with control characters escaped. Readers skip the lines and last fields that they do
// not know. So that it fits a socket's buffer, long texts are cut and only the 64 activities that matter most are kept.
std::string encode_status(Status status);

// Throws if the text is incomplete, damaged or of another version.
Status decode_status(std::string_view encoded);

}  // namespace sennit::net
