#include "plugin/runtime.h"

#include "base/descriptor.h"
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
    if (steps_aside(settings.transport)) throw Declined{};
    return std::make_shared<Runtime>(settings, net::discover_host(settings));
  } catch (const Error& error) {
    log(LogLevel::kWarn, "sennit cannot start, and NCCL will run without it or fail: {}", error.what());
    throw Declined{};
  }
}

std::string_view describe(TransportChoice transport) {
  if (transport == TransportChoice::kAuto) return "TCP and shared memory";
  return transport == TransportChoice::kTcp ? "TCP" : "shared memory";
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

Runtime::Runtime(Settings settings, net::Host host)
    : settings_(std::move(settings)),
      host_(std::move(host)),
      devices_(list_devices(host_, settings_, environment)),
      forks_(fork_count()) {}

const Device& Runtime::device(int index) const {
  if (index < 0 || index >= device_count()) {
    fail(Fault::kInvalidArgument, "there is no device {}; sennit lists {}", index, device_count());
  }
  return devices_[index];
}

std::shared_ptr<Engine> Runtime::engine() {
  std::scoped_lock lock(mutex_);
  std::shared_ptr<Engine> engine = engine_.lock();
  if (!engine) engine_ = engine = std::make_shared<Engine>(settings_, host_);
  return engine;
}

bool Runtime::engine_lives() {
  std::scoped_lock lock(mutex_);
  return !engine_.expired();
}

void Runtime::announce(int net_version) {
  if (announced_.exchange(true)) return;
  std::string nics;
  for (const net::Nic& nic : host_.nics) nics += (nics.empty() ? "" : ", ") + nic.name;
  bool collnet = switched_on(nccl_variable, "NCCL_COLLNET_ENABLE", false);
  log(LogLevel::kInfo, "sennit {} is NCCL's net (v{}): {} on {}, as {} x {} Mb/s; CollNet is {}", SENNIT_VERSION,
      net_version, describe(settings_.transport), nics, device_count(), devices_.front().speed_mbps,
      collnet ? "enabled" : "off, because NCCL_COLLNET_ENABLE is not 1 (unless the application sets collnetEnable)");
}

void Runtime::add_priority(uint64_t communicator, int priority) {
  std::scoped_lock lock(mutex_);
  priorities_.emplace(communicator, priority);
}

void Runtime::remove_priority(uint64_t communicator) {
  std::scoped_lock lock(mutex_);
  auto found = priorities_.find(communicator);
  if (found != priorities_.end()) priorities_.erase(found);
}

int Runtime::priority(uint64_t communicator) {
  std::scoped_lock lock(mutex_);
  auto found = priorities_.find(communicator);
  return found != priorities_.end() ? found->second : 0;
}

}  // namespace sennit::plugin
