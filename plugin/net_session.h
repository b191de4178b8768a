#pragma once

#include <map>
#include <span>

#include "plugin/connection.h"

namespace sennit::plugin {

// Holds the receiver until `accept` hands it over, so that closing the listener leaves the connection alone.
class NetListener final : public Resource {
 public:
  explicit NetListener(std::unique_ptr<Receiver> receiver) : receiver_(std::move(receiver)) {}

  // Null until a sender has called, and after the first success. Never blocks.
  Receiver* accept();

 private:
  std::unique_ptr<Receiver> receiver_;
};

class NetSession final : public Session {
 public:
  NetSession() = default;
  NetSession(uint64_t communicator, int traffic_class);
  ~NetSession() override;

  int traffic_class() const { return traffic_class_; }

  // Before v11 the class is not known here, and the receiver takes its sender's.
  NetListener* listen(int device, std::span<std::byte> handle);

  // Null until the receiver has answered; call again with an equal handle. Never blocks.
  Sender* connect(int device, std::span<const std::byte> handle, int traffic_class);

 private:
  const int traffic_class_ = abi::kUnset;
  std::mutex attempts_mutex_;
  std::map<std::pair<uint64_t, uint32_t>, std::unique_ptr<Sender>> attempts_;  // by endpoint and mailbox
};

}  // namespace sennit::plugin
