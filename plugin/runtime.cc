#include "plugin/runtime.h"

#include <algorithm>

#include "base/descriptor.h"
#include "base/split.h"
#include "plugin/entry.h"
#include "plugin/env.h"
#include "sennit.h"

namespace sennit::plugin {
namespace {

struct Latest {
  std::mutex mutex;
  std::shared_ptr<Runtime> runtime;
};

// Never destroyed: NCCL's threads may still call in while the process exits.
Latest& latest() {
  static auto* const kLatest = new Latest;
  return *kLatest;
}

std::shared_ptr<Runtime> make_runtime() {
  try {
    Settings settings = read_settings();
    net::Host host = net::discover_host(settings);
    if (steps_aside(rdma_of(host, settings))) throw Declined{};
    return std::make_shared<Runtime>(settings, std::move(host));
  } catch (const Error& error) {
    // After a failed init NCCL takes another net, unless NCCL_NET forbids it.
    if (holds(environment, "SENNIT_TRANSPORT", "verbs") && !demands_sennit(environment)) {
      return std::make_shared<Runtime>(Settings(), net::Host(), error);
    }
    log(LogLevel::kWarn, "sennit cannot start, and NCCL will run without it or fail: {}", error.what());
    throw Declined{};
  }
}

std::string describe_transports(TransportChoice transport, const net::Host& host) {
  std::string nics;
  std::string ports;
  for (const net::Nic& nic : host.nics) append_listed(nics, nic.name);
  for (const net::RdmaPort& port : host.rdma_ports) append_listed(ports, port.name());
  if (!ports.empty()) return text("verbs on {}, with TCP on {} standing by", ports, nics);
  if (transport == TransportChoice::kAuto) return "TCP and shared memory on " + nics;
  return (transport == TransportChoice::kTcp ? "TCP on " : "shared memory on ") + nics;
}

std::string describe_speeds(const std::vector<Device>& devices) {
  auto [slowest, fastest] = std::ranges::minmax_element(devices, {}, &Device::speed_mbps);
  std::string range = slowest->speed_mbps == fastest->speed_mbps ? "" : text(" to {}", fastest->speed_mbps);
  return text("{} x {}{} Mb/s", devices.size(), slowest->speed_mbps, range);
}

// CollNet says that the 16-bit wire is on when it connects. These are the ways in which it does less, or more.
void remark_on_narrow_wire(const Offer& offer, bool enabled) {
  std::string_view tuner = value_of(nccl_variable, "NCCL_TUNER_PLUGIN");
  if (!offer.collnet || offer.reduces_on_gpu()) {
    log(LogLevel::kWarn,
        "SENNIT_WIRE=bf16 changes nothing for NCCL, since it needs a CollNet that reduces on the CPU; set "
        "SENNIT_COLLNET=on and SENNIT_COLLNET_REDUCE=cpu");
  } else if (!enabled) {
    log(LogLevel::kInfo, "SENNIT_WIRE=bf16 changes nothing for NCCL while CollNet is off; set NCCL_COLLNET_ENABLE=1");
  } else if (!value_of(nccl_variable, "NCCL_ALGO").empty() || (!tuner.empty() && !names_sennit(tuner))) {
    log(LogLevel::kWarn,
        "SENNIT_WIRE=bf16 may round all-reduces under 1 MiB too, since NCCL_ALGO or NCCL_TUNER_PLUGIN can send them to "
        "CollNet; unset these");
  }
}

}  // namespace

std::shared_ptr<Runtime> Runtime::start() {
  std::scoped_lock lock(latest().mutex);
  std::shared_ptr<Runtime>& runtime = latest().runtime;
  bool in_use = runtime && runtime->forks_ == fork_count() && (runtime.use_count() > 1 || runtime->engine_lives());
  if (!in_use) {
    runtime.reset();
    runtime = make_runtime();
  }
  return runtime;
}

std::shared_ptr<Runtime> Runtime::current() {
  std::scoped_lock lock(latest().mutex);
  if (!latest().runtime) fail(Fault::kInvalidArgument, "the plugin's init has not succeeded");
  return latest().runtime;
}

Runtime::Runtime(Settings settings, net::Host host, std::optional<Error> refusal)
    : settings_(std::move(settings)),
      host_(std::move(host)),
      refusal_(std::move(refusal)),
      offer_(choose_offer(host_.rdma_ports, settings_, environment)),
      devices_(list_devices(host_, settings_, environment)),
      forks_(fork_count()) {}

const Device& Runtime::device(int index) const {
  if (index < 0 || index >= device_count()) {
    fail(Fault::kInvalidArgument, "there is no device {}; sennit lists {}", index, device_count());
  }
  return devices_[index];
}

std::shared_ptr<Engine> Runtime::engine(int device_index, int traffic_class) {
  if (refusal_) throw Error(*refusal_);
  device(device_index);
  Settings settings = settings_;
  EngineKey key;
  if (!host_.rdma_ports.empty()) {
    mark_with(traffic_class, settings.rdma);
    key = {device_index, settings.rdma.service_level, settings.rdma.traffic_class};
  }
  std::scoped_lock lock(mutex_);
  std::erase_if(engines_, [](const auto& entry) { return entry.second.expired(); });
  std::shared_ptr<Engine> engine = engines_[key].lock();
  if (!engine) {
    net::Host host = host_;
    net::take_share_of_ports(host, device_index, device_count());
    engines_[key] = engine = std::make_shared<Engine>(settings, std::move(host));
  }
  return engine;
}

bool Runtime::engine_lives() {
  std::scoped_lock lock(mutex_);
  return std::ranges::any_of(engines_, [](const auto& entry) { return !entry.second.expired(); });
}

void Runtime::announce(int net_version) {
  if (announced_.exchange(true)) return;
  if (refusal_) {
    return log(
        LogLevel::kWarn,
        "sennit cannot start, and will fail NCCL's connections because SENNIT_TRANSPORT=verbs allows no other net: {}",
        refusal_->what());
  }
  bool enabled = switched_on(nccl_variable, "NCCL_COLLNET_ENABLE", false);
  const char* collnet = !offer_.collnet ? "left out"
                        : enabled
                            ? "enabled"
                            : "off, because NCCL_COLLNET_ENABLE is not 1 (unless the application sets collnetEnable)";
  log(LogLevel::kInfo, "sennit {} is NCCL's net (v{}): {}, as {}{}; CollNet is {}", SENNIT_VERSION, net_version,
      describe_transports(settings_.transport, host_), describe_speeds(devices_),
      offer_.gpu_direct ? " with GPUDirect" : "", collnet);
  if (!offer_.reason.empty()) log_line(offer_.contradicts(enabled) ? LogLevel::kWarn : LogLevel::kInfo, offer_.reason);
  if (settings_.wire == Wire::kBfloat16) remark_on_narrow_wire(offer_, enabled);
}

void Runtime::add_traffic_class(uint64_t communicator, int traffic_class) {
  std::scoped_lock lock(mutex_);
  traffic_classes_.emplace(communicator, traffic_class);
}

void Runtime::remove_traffic_class(uint64_t communicator) {
  std::scoped_lock lock(mutex_);
  auto found = traffic_classes_.find(communicator);
  if (found != traffic_classes_.end()) traffic_classes_.erase(found);
}

int Runtime::traffic_class(uint64_t communicator) {
  std::scoped_lock lock(mutex_);
  auto found = traffic_classes_.find(communicator);
  return found != traffic_classes_.end() ? found->second : abi::kUnset;
}

}  // namespace sennit::plugin
