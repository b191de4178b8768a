#include "net/verbs/registration.h"

#include <sys/mman.h>
#include <unistd.h>

#include <atomic>

#include "base/error.h"
#include "base/log.h"

namespace sennit::net::verbs {

Registration::Registration(Ports ports, const LastingMemory& memory, MakeRoom make_room)
    : regions_(std::make_unique<Regions>()), memory_(memory), make_room_(std::move(make_room)) {
  regions_->ports = std::move(ports);
}

Registration::~Registration() {
  // A forked child shares the device's descriptor, and would deregister its parent's memory.
  if (forks_ != fork_count()) static_cast<void>(regions_.release());
}

int Registration::try_port(int port, Region::Order order) {
  Region region = Region::try_to_register(*regions_->ports[port], memory_, order);
  if (!region) return errno;
  regions_->by_port[port] = std::move(region);
  // If RDMAV_FORK_SAFE is set, libibverbs has just hidden the caller's memory from its children, needlessly.
  if (!memory_.on_gpu && forks_copy_pinned_pages()) {
    size_t slack = begin() % static_cast<size_t>(getpagesize());
    madvise(memory_.data - slack, memory_.bytes + slack, MADV_DOFORK);
  }
  return 0;
}

void Registration::register_with(int port, Region::Order order) {
  int code = try_port(port, order);
  if (code == 0) return;
  regions_->ports[port]->fail_to(on_gpu() ? "pin GPU memory" : "pin memory", code, on_gpu() ? 0 : memory_.bytes);
}

std::optional<Pinned::Keys> Registration::keys_for(int port) {
  const Region& region = regions_->by_port[port];
  if (region) return region.keys();
  if (sealed_ || (failed_ >> port & 1) != 0 || static_cast<size_t>(port) >= regions_->ports.size()) return std::nullopt;
  int code = try_port(port);
  if (code == ENOMEM && make_room_ && make_room_()) code = try_port(port);
  if (code == 0) return region.keys();
  failed_ |= 1U << port;
  // Read-only memory is refused too, and that is nobody's fault.
  if (code == EFAULT) return std::nullopt;
  try {
    regions_->ports[port]->fail_to("pin memory", code, memory_.bytes);
  } catch (const Error& error) {
    warn_of_copying(error.what());
  }
  return std::nullopt;
}

void warn_of_copying(const char* reason) {
  static std::atomic<bool> warned{false};
  if (!warned.exchange(true)) log(LogLevel::kWarn, "RDMA payloads are copied, which is slower: {}", reason);
}

}  // namespace sennit::net::verbs
