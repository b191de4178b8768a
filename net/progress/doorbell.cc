#include "net/progress/doorbell.h"

#include <sys/eventfd.h>

namespace sennit::net {

Doorbell::Doorbell(Poller& poller, std::function<bool()> look)
    : poller_(poller),
      look_(std::move(look)),
      watch_(poller, new_event_descriptor(), Watch::Pace::kRare, [this](uint32_t) { answer(); }) {
  poller.add(*this);
}

void Doorbell::ring() const { eventfd_write(watch_.get(), 1); }

void Doorbell::expect(bool expected) {
  poller_.expected_rings_ += static_cast<int>(expected) - static_cast<int>(std::exchange(expected_, expected));
}

void Doorbell::answer() {
  eventfd_t rings = 0;
  eventfd_read(watch_.get(), &rings);
  look_();
}

}  // namespace sennit::net
