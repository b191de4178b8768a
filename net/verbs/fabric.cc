#include "net/verbs/fabric.h"

#include <algorithm>
#include <cstring>

#include "base/error.h"
#include "base/log.h"
#include "net/topology/port_query.h"

namespace sennit::net::verbs {
namespace {

// A large ring takes a whole small message at once. Later rails get less, so that the sum grows slowly.
constexpr uint32_t kSmallRing = uint32_t{16} << 10;
constexpr int kMostLargeRings = 16;

constexpr int kMostRailsPerTick = 32;
constexpr auto kExaminePeriod = std::chrono::seconds(1);

Ports open_ports(const RdmaSettings& settings, const Host& host, size_t& own) {
  Ports ports;
  std::string trouble = host.why_no_rdma;
  for (size_t i = 0; i < host.rdma_ports.size() && ports.size() < kMostPorts; ++i) {
    try {
      ports.push_back(std::make_shared<Port>(host.rdma_ports[i], settings.relaxed_ordering));
      if (i < host.own_ports || own == 0) ++own;
    } catch (const Error& error) {
      trouble = error.what();
      log(LogLevel::kWarn, "not using {}: {}", host.rdma_ports[i].name(), trouble);
    }
  }
  if (ports.empty()) throw Error(Fault::kSystem, trouble);
  return ports;
}

bool is_active(const Port& port) {
  try {
    return query_port(port.context(), port.facts().number).active();
  } catch (const Error&) {
    return false;
  }
}

}  // namespace

Fabric::Fabric(const Settings& settings, const Host& host, Poller& poller)
    : settings_(settings.rdma),
      poller_(poller),
      ports_(open_ports(settings_, host, own_)),
      memory_(ports_, own_, direct_ports(own_, ports_.size())),
      states_(ports_.size()) {
  for (int index = 0; index < static_cast<int>(size()); ++index) {
    states_[index].events.emplace(poller, watchable_copy(port(index).context()->async_fd), Watch::Pace::kRare,
                                  [this, index](uint32_t) { on_events(index); });
    states_[index].errands = std::make_unique<Errands>(poller);
    examine(index);
  }
}

PortSet Fabric::ports_up() const {
  PortSet set = 0;
  for (size_t index = 0; index < size(); ++index) set |= static_cast<unsigned>(states_[index].up) << index;
  return set;
}

// The error of a single queue pair shows in its completions too.
void Fabric::on_events(int index) {
  State& state = states_[index];
  ibv_async_event event{};
  if (Ibverbs::get().get_async_event(port(index).context(), &event) != 0) {
    if (errno == EAGAIN || errno == EINTR) return;
    state.events->release();  // NOLINT(bugprone-unchecked-optional-access): the device is gone
    return examine(index);
  }
  // Destroying an object waits until its events are acknowledged.
  Ibverbs::get().ack_async_event(&event);
  switch (event.event_type) {
    case IBV_EVENT_CQ_ERR:
    case IBV_EVENT_DEVICE_FATAL:
      for (CompletionQueue& queue : state.queues) {
        if (event.event_type == IBV_EVENT_CQ_ERR && !queue.is(event.element.cq)) continue;
        queue.condemn();
        queue.fail_listeners("the RDMA device has failed; see the kernel's log");
      }
      return examine(index);
    case IBV_EVENT_PORT_ERR:
    case IBV_EVENT_PORT_ACTIVE:
    case IBV_EVENT_LID_CHANGE:
    case IBV_EVENT_GID_CHANGE:
    case IBV_EVENT_PKEY_CHANGE: return examine(index);
    default: return;
  }
}

void Fabric::examine(int index) {
  State& state = states_[index];
  state.doubted = false;
  state.examined = Clock::now();
  PortAddress now = address_of(port(index).context(), port(index).facts(), settings_);
  bool up = now.gid_count > 0;
  // An active port that gives no address may only have failed to answer, so its rails are left to show that.
  if (!up && !is_active(port(index))) {
    for (CompletionQueue& queue : state.queues) queue.fail_listeners("the port is down");
  }
  if (up == state.up && (!up || std::memcmp(&now, &state.address, sizeof now) == 0)) return;
  ++version_;
  state.up = up;
  state.flusher.reset();
  if (up) state.address = now;
}

CompletionQueue& Fabric::queue_with_seat(int index) {
  std::list<CompletionQueue>& queues = states_[index].queues;
  auto found = std::ranges::find_if(queues, &CompletionQueue::has_seat);
  return found != queues.end() ? *found : queues.emplace_back(poller_, port(index));
}

uint32_t Fabric::next_ring_bytes() const { return large_rings_ < kMostLargeRings ? kLargeRing : kSmallRing; }

void Fabric::on_rail_made(uint32_t ring_bytes) {
  large_rings_ += static_cast<int>(ring_bytes == kLargeRing);
  ++rails_this_tick_;
}

void Fabric::on_rail_gone(uint32_t ring_bytes) { large_rings_ -= static_cast<int>(ring_bytes == kLargeRing); }

bool Fabric::may_begin_rail() const { return rails_this_tick_ < kMostRailsPerTick; }

Flusher& Fabric::flusher_of(int index) {
  std::optional<Flusher>& flusher = states_[index].flusher;
  if (flusher && !flusher->broken()) return *flusher;
  flusher.reset();
  std::optional<Path> path = path_between(address(index), address(index), true, 0);
  if (!path) fail(Fault::kSystem, "{} is no full member of any partition", port(index).facts().name());
  return flusher.emplace(port(index), queue_with_seat(index), *path, settings_);
}

std::unique_ptr<Flush> Fabric::flush(PortSet ports, Pinned& memory, const std::byte* address) {
  auto flush = std::make_unique<ReadsOrTime>();
  for (int index = 0; index < static_cast<int>(size()); ++index) {
    std::optional<Pinned::Keys> keys = (ports >> index & 1) != 0 ? memory.keys_for(index) : std::nullopt;
    if (!keys) continue;
    try {
      Flusher* flusher = states_[index].up ? &flusher_of(index) : nullptr;
      std::optional<uint64_t> count = flusher != nullptr ? flusher->read(address, keys->remote) : std::nullopt;
      count ? flush->await(flusher->progress(), *count) : flush->await_time();
    } catch (const Error& error) {
      flush->await_time();
      warn_of_slow_flush(error.what());
    }
  }
  return flush;
}

void Fabric::tick(Time now) {
  rails_this_tick_ = 0;
  memory_.cache().tick();
  for (int index = 0; index < static_cast<int>(size()); ++index) {
    const State& state = states_[index];
    if ((state.doubted || !state.up) && now - state.examined >= kExaminePeriod) examine(index);
  }
}

}  // namespace sennit::net::verbs
