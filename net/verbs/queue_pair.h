#pragma once

#include "base/settings.h"
#include "net/verbs/path.h"
#include "net/verbs/port.h"

namespace sennit::net::verbs {

// What a fabric tells traffic apart by. An end that has none takes its peer's, as NCCL's receivers do.
struct ServiceClass {
  int16_t level = -1;
  int16_t traffic_class = -1;

  static ServiceClass of(const RdmaSettings& settings) {
    return {static_cast<int16_t>(settings.service_level.value_or(-1)),
            static_cast<int16_t>(settings.traffic_class.value_or(-1))};
  }
  ServiceClass or_else(ServiceClass other) const {
    return {level >= 0 ? level : other.level, traffic_class >= 0 ? traffic_class : other.traffic_class};
  }
};

// A reliable connection. Once it is stopped or destroyed, its NIC neither reads nor writes for it.
class QueuePair {
 public:
  struct Address {
    uint32_t number = 0;
    uint32_t first_packet = 0;  // random, so that stray packets for an earlier pair of this number are dropped
  };

  // Receives may be posted at once.
  QueuePair(const Port& port, ibv_cq* completions, uint32_t sends, uint32_t receives, uint16_t partition_index);

  ibv_qp* get() const { return pair_.get(); }
  Address address() const { return {pair_->qp_num, first_packet_}; }
  uint32_t inline_bytes() const { return inline_bytes_; }

  // On RoCE this waits, for up to a second, for the peer's link-layer address.
  void connect(const Path& path, Address theirs, ServiceClass service, const RdmaSettings& settings);
  // Puts it in the error state, which fails its requests. False if the device refuses.
  bool stop();

 private:
  void change(ibv_qp_attr attributes, int mask, const char* action);

  const Port& port_;
  VerbsOwner<ibv_qp> pair_;
  uint32_t first_packet_;
  uint32_t inline_bytes_ = 0;
};

}  // namespace sennit::net::verbs
