#pragma once

#include <array>
#include <cstdint>

#include "collectives/plan.h"

// Every constant of the cost model and of the cutting. Times are in microseconds and rates in bytes per microsecond.
// They are nominal: a change here may change which algorithm runs, and so the order of addition.
namespace sennit::algorithms {

constexpr uint64_t kKiB = 1024;
constexpr uint64_t kMiB = 1024 * kKiB;

struct LinkTuning {
  double overhead;            // processor time for one message, both ends together
  double latency;             // of one dependent round
  double rate;                // at which a processor moves bytes, both ends together
  bool reduces_in_transport;  // an operand is read where it arrives, which saves the receiver's copy
  uint64_t message_bytes;     // the most in one message
  uint64_t window_blocks;     // the window holds this many blocks, or `window_bytes` if that is more
  uint64_t window_bytes;
};

// By LinkKind. A network's nominal 30 us of latency is counted five times, because real links often have far more and
// nothing reports it.
constexpr std::array<LinkTuning, 3> kLinks = {{
    {0.15, 0.3, 5000, true, 64 * kKiB, 4, 256 * kKiB},
    {5, 5, 3000, false, 256 * kKiB, 2, 1 * kMiB},
    {5, 150, 3000, false, 256 * kKiB, 2, 8 * kMiB},
}};

constexpr double kReduceRate = 20000;  // per byte of each operand
constexpr double kCopyRate = 10000;    // within a rank
constexpr double kContextSwitch = 5;   // per round, where ranks outnumber cores
constexpr int32_t kUnknownSpeedMbps = 10000;
constexpr double kUsableSpeed = 0.5;  // of a NIC's nominal speed: the path behind it is often shared or slower

// How much dearer an algorithm counts if it relays data, and if it also rounds small floats more than once.
constexpr double kRelayHandicap = 1.1;
constexpr double kSmallFloatHandicap = 1.5;
// And if it needs connections to very many peers.
constexpr int kManyPeers = 128;
constexpr double kManyPeersHandicap = 1.5;

constexpr uint64_t kScratchBytes = 4 * kMiB;  // per block
constexpr uint64_t kMostBlocksInWindow = 64;
constexpr uint64_t kLocalBlockBytes = 1 * kMiB;  // with one rank
constexpr uint64_t kStreamingBytes = 1 * kMiB;   // of output

// On device buffers, where a block costs several launches and passes through more stages.
constexpr uint64_t kLeastDeviceMessage = 256 * kKiB;
constexpr uint64_t kMostDeviceMessage = 1 * kMiB;
constexpr uint64_t kDeviceWindowBlocks = 4;
constexpr uint64_t kDeviceWindowBytes = 8 * kMiB;

// A throttled call is cut finely, so that a narrow window still holds several blocks. With reduction servers, the links
// that lead back also idle while the first block goes out.
constexpr uint64_t kThrottledBlocks = 128;
constexpr uint64_t kLeastThrottledMessage = 32 * kKiB;
constexpr double kLeastServedPart = 16 * kKiB;
constexpr uint64_t kServedWindowBlocks = 4;
constexpr uint64_t kServedWindowBytes = 8 * kMiB;
constexpr double kPartsInFlight = 8;       // of a larger sum, such as NCCL's chunks
constexpr double kLeastServerGain = 0.02;  // in bytes saved for each byte of a call
constexpr int kVoteChildren = 16;

constexpr const LinkTuning& tuning_of(LinkKind kind) { return kLinks.at(static_cast<size_t>(kind)); }

// The link that sets the size of messages and of the window.
inline const LinkTuning& slowest_link(const Layout& layout) {
  return tuning_of(layout.hosts > 1 ? layout.across_hosts : layout.within_host);
}

}  // namespace sennit::algorithms
