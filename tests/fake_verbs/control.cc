#include <pthread.h>

#include <cstdio>
#include <cstdlib>
#include <stdexcept>

#include "tests/fake_verbs/fabric.h"

namespace fake_verbs {
namespace {

Fabric& start() {
  auto* made = new Fabric;
  const char* variable = std::getenv("FAKE_VERBS");
  std::string preset = variable != nullptr ? variable : "roce";
  std::vector<Device> devices = roce_devices(2);
  if (preset == "one-port" || preset == "free") {
    devices.pop_back();
    made->options.moves_payloads = preset != "free";
  } else if (preset == "infiniband") {
    devices = infiniband_devices(2);
  } else if (preset == "down") {
    for (Device& device : devices) device.ports[0].active = false;
  } else if (preset == "none") {
    devices.clear();
  } else if (preset != "roce") {
    std::fputs("FAKE_VERBS must be roce, one-port, infiniband, down, none or free\n", stderr);
    std::abort();
  }
  install(*made, devices);
  pthread_atfork([] { fabric.mutex.lock(); }, [] { fabric.mutex.unlock(); },
                 [] {
                   fabric.timer_runs = false;
                   fabric.mutex.unlock();
                 });
  return *made;
}

Jack& jack_named(const std::string& name) {
  for (Card& card : fabric.cards) {
    for (Jack& jack : card.jacks) {
      if (jack.name == name) return jack;
    }
  }
  throw std::invalid_argument("the fake has no port " + name);
}

void announce(const Jack& jack, ibv_event_type type) {
  for (Context* context : fabric.contexts) {
    if (context->card == jack.card) announce(*context, {.element = {.port_num = jack.number}, .event_type = type});
  }
}

void set_held(bool held) {
  for (Card& card : fabric.cards) {
    for (Jack& jack : card.jacks) jack.held = held;
  }
}

}  // namespace

Fabric& fabric = start();

int refuse(int error) { return errno = error; }

int misuse(int error, const std::string& what) {
  if (!fabric.misuse_handler) {
    std::fprintf(stderr, "misuse of libibverbs: %s\n", what.c_str());
    std::abort();
  }
  fabric.misuse_handler(what);
  return refuse(error);
}

int injected(std::string_view call) {
  if (fabric.failing_calls.empty()) return 0;
  auto found = fabric.failing_calls.find(call);
  return found != fabric.failing_calls.end() && found->second.strikes() ? refuse(found->second.value) : 0;
}

int enter(std::string_view call) {
  ++fabric.calls[std::string(call)];
  return injected(call);
}

std::vector<Device> roce_devices(int count) {
  std::vector<Device> devices;
  for (int i = 0; i < count; ++i) {
    std::string local = "fe80::" + std::to_string(i + 1);
    std::string routed = "192.0.2." + std::to_string(i + 1);
    Port port;
    port.gids = {{local, IBV_GID_TYPE_ROCE_V1}, {local}, {routed, IBV_GID_TYPE_ROCE_V1}, {routed}, {}, {}};
    devices.push_back({"fake" + std::to_string(i), {port}});
  }
  return devices;
}

std::vector<Device> infiniband_devices(int count) {
  std::vector<Device> devices;
  for (int i = 0; i < count; ++i) {
    Port port;
    port.infiniband = true;
    port.lid = static_cast<uint16_t>(i + 1);
    port.gids = {{"fe80::" + std::to_string(i + 1), IBV_GID_TYPE_IB}, {}};
    devices.push_back({"fake" + std::to_string(i), {port}});
  }
  return devices;
}

void reset(const std::vector<Device>& devices, const Options& options) {
  Locked locked;
  if (!fabric.contexts.empty()) throw std::logic_error("the fake cannot be reset while a device is open");
  install(fabric, devices);
  fabric.options = options;
  fabric.strays.clear();
  fabric.failing_calls.clear();
  fabric.failing_completions = {};
  fabric.calls.clear();
  fabric.counts = {};
  fabric.views.clear();
}

void set_options(const Options& options) {
  Locked locked;
  fabric.options = options;
}

void on_misuse(std::function<void(const std::string&)> handler) {
  Locked locked;
  fabric.misuse_handler = std::move(handler);
}

void take_down(const std::string& port, Event event) {
  Locked locked;
  Jack& jack = jack_named(port);
  jack.silent = true;
  if (event == Event::kRaised) {
    jack.active = false;
    announce(jack, IBV_EVENT_PORT_ERR);
  }
  reroute();
}

void bring_up(const std::string& port, Event event) {
  Locked locked;
  Jack& jack = jack_named(port);
  jack.silent = false;
  jack.active = true;
  if (event == Event::kRaised) announce(jack, IBV_EVENT_PORT_ACTIVE);
  reroute();
}

void change_port(const std::string& port, const std::function<void(Port&)>& change) {
  Locked locked;
  change(jack_named(port));
  reroute();
}

void raise_event(const std::string& port, ibv_event_type type) {
  Locked locked;
  announce(jack_named(port), type);
}

void set_reach(const std::string& from, const std::string& to, bool reaches) {
  Locked locked;
  if (reaches) {
    jack_named(from).cannot_reach.erase(&jack_named(to));
  } else {
    jack_named(from).cannot_reach.insert(&jack_named(to));
  }
  reroute();
}

void hold(const std::string& from) {
  Locked locked;
  if (from.empty()) return set_held(true);
  jack_named(from).held = true;
}

void release() {
  Locked locked;
  set_held(false);
  reroute();
}

void let_through(int requests) {
  Locked locked;
  fabric.each_pair([&](QueuePair& pair) { pair.passes = requests; });
  reroute();
  fabric.each_pair([](QueuePair& pair) { pair.passes = 0; });
}

void fail_call(const std::string& call, int error, int skip, int times) {
  Locked locked;
  fabric.failing_calls[call] = {error, skip, times};
}

void fail_completion(Side side, ibv_wc_status status, int skip) {
  Locked locked;
  fabric.failing_completions[static_cast<size_t>(side)] = {status, skip, 1};
}

int failures_pending() {
  Locked locked;
  int pending = fabric.failing_completions[0].times + fabric.failing_completions[1].times;
  for (const auto& [call, injection] : fabric.failing_calls) pending += injection.times;
  return pending;
}

Counts counts() {
  Locked locked;
  return fabric.counts;
}

uint64_t calls(const std::string& call) {
  Locked locked;
  return fabric.calls[call];
}

uint64_t bytes_from(const std::string& port) {
  Locked locked;
  return jack_named(port).bytes_sent;
}

size_t in_flight() {
  Locked locked;
  size_t requests = 0;
  fabric.each_pair([&](QueuePair& pair) { requests += pair.sends.size(); });
  return requests;
}

std::vector<QueuePairView> queue_pairs() {
  Locked locked;
  return {fabric.views.begin(), fabric.views.end()};
}

std::string leaks() {
  Locked locked;
  std::string text;
  for (const auto& [kind, count] : fabric.alive) {
    if (count != 0) text += (text.empty() ? "" : ", ") + std::to_string(count) + " " + kind;
  }
  return text;
}

}  // namespace fake_verbs
