#include "plugin/net_session.h"

namespace sennit::plugin {
namespace {

// A handle is a contact, and then a byte that says whether the receiver takes GPU memory.
constexpr size_t kGpuByte = abi::kHandleBytes - 1;
static_assert(net::kContactBytes <= kGpuByte);

}  // namespace

Receiver* NetListener::accept() {
  return receiver_ && receiver_->established() ? session().adopt(std::move(receiver_)) : nullptr;
}

NetSession::NetSession(uint64_t communicator, int traffic_class)
    : Session(communicator), traffic_class_(traffic_class) {
  runtime()->add_traffic_class(communicator, traffic_class);
}

NetSession::~NetSession() {
  if (has_context()) runtime()->remove_traffic_class(communicator());
}

NetListener* NetSession::listen(int device, std::span<std::byte> handle) {
  auto receiver =
      std::make_unique<Receiver>(engine_of(device, traffic_class_), runtime()->device(device).pointer_kinds);
  net::encode_contact(receiver->contact(), handle.first(kGpuByte));
  handle[kGpuByte] = static_cast<std::byte>(receiver->takes_gpu_memory());
  return adopt(std::make_unique<NetListener>(std::move(receiver)));
}

Sender* NetSession::connect(int device, std::span<const std::byte> handle, int traffic_class) {
  net::Contact receiver = net::decode_contact(handle.first(kGpuByte));
  std::pair key(receiver.card.id, receiver.mailbox);
  std::scoped_lock lock(attempts_mutex_);
  auto earlier = attempts_.extract(key);
  std::unique_ptr<Sender> sender =
      earlier ? std::move(earlier.mapped())
              : std::make_unique<Sender>(engine_of(device, traffic_class), runtime()->device(device).pointer_kinds,
                                         receiver, handle[kGpuByte] != std::byte{0}, priority_of(traffic_class));
  if (sender->established()) return adopt(std::move(sender));
  attempts_.emplace(key, std::move(sender));
  return nullptr;
}

}  // namespace sennit::plugin
