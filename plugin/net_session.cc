#include "plugin/net_session.h"

namespace sennit::plugin {

Receiver* NetListener::accept() {
  return receiver_ && receiver_->established() ? session().adopt(std::move(receiver_)) : nullptr;
}

NetSession::NetSession(uint64_t communicator, int priority) : Session(communicator), priority_(priority) {
  runtime()->add_priority(communicator, priority);
}

NetSession::~NetSession() {
  if (has_context()) runtime()->remove_priority(communicator());
}

NetListener* NetSession::listen(int device, std::span<std::byte> handle) {
  auto receiver = std::make_unique<Receiver>(engine_of(device));
  net::encode_contact(receiver->contact(), handle);
  return adopt(std::make_unique<NetListener>(std::move(receiver)));
}

Sender* NetSession::connect(int device, std::span<const std::byte> handle, int priority) {
  net::Contact receiver = net::decode_contact(handle);
  std::pair key(receiver.card.id, receiver.mailbox);
  std::scoped_lock lock(attempts_mutex_);
  auto earlier = attempts_.extract(key);
  std::unique_ptr<Sender> sender =
      earlier ? std::move(earlier.mapped()) : std::make_unique<Sender>(engine_of(device), receiver, priority);
  if (sender->established()) return adopt(std::move(sender));
  attempts_.emplace(key, std::move(sender));
  return nullptr;
}

}  // namespace sennit::plugin
