#include "tests/contract/rig/communicator.h"

#include <algorithm>

#include "tests/contract/rig/wait.h"

namespace contract {

void check(const char* call, int result) {
  if (result != kSuccess) throw CallFailed(call, result);
}

int result_of(const std::function<void()>& calls) {
  try {
    calls();
    return kSuccess;
  } catch (const CallFailed& failure) {
    return failure.result;
  }
}

void* written(const char* call, void* output) {
  if (output == kStalePointer || output == kOptionalCompletion) abandon(std::string(call) + " left its output stale");
  return output;
}

std::vector<Properties> list_devices(const DeviceTable& table) {
  int count = kStaleInt;
  check("devices", table.devices(&count));
  std::vector<Properties> devices;
  for (int device = 0; device < count; ++device) {
    Buffer raw(properties_bytes(table.version()));
    scrub(raw.all());
    check("getProperties", table.get_properties(device, raw.data()));
    devices.push_back(read_properties(table.version(), raw.data()));
  }
  return devices;
}

Communicator::Communicator(int version, Parts parts, uint64_t id, int traffic_class, const std::string& library)
    : library_(library),
      net_(library_, version),
      coll_(library_, version),
      parts_(parts),
      traffic_class_(traffic_class) {
  check("net init", creator_.run("net init", [&] { return net_.init(&net_context_, id, traffic_class); }));
  if (parts == kNetAndCollNet) {
    check("CollNet init", creator_.run("CollNet init", [&] { return coll_.init(&coll_context_, id); }));
  }
  check("devices", creator_.run("devices", [&] { return net_.devices(&devices_); }));
  if (devices_ < 1 || devices_ == kStaleInt) abandon("init succeeded without a device");
  if (net_.has_contexts()) {
    written("net init", net_context_);
    if (parts == kNetAndCollNet) written("CollNet init", coll_context_);
  }
}

Communicator::~Communicator() {
  finalize_net();
  if (parts_ == kNetOnly) return;
  if (creator_.run("CollNet finalize", [&] { return coll_.finalize(coll_context_); }) != kSuccess) {
    report("CollNet finalize failed");
  }
}

void Communicator::finalize_net() {
  if (std::exchange(net_finalized_, true)) return;
  if (creator_.run("net finalize", [&] { return net_.finalize(net_context_); }) != kSuccess) {
    report("net finalize failed");
  }
}

void Communicator::release(const char* what, const std::function<int()>& call) {
  int result = service_.run(what, call);
  if (result != kSuccess) report(CallFailed(what, result).what());
}

Listener Communicator::listen(const DeviceTable& table, int device) {
  Buffer handle(kHandleBytes);
  scrub(handle.all());
  Listener listener{.comm = kStalePointer};
  void* context = &table == &net_ ? net_context_ : coll_context_;
  serve("listen", [&] { return table.listen(context, device, handle.data(), &listener.comm); });
  if (written("listen", listener.comm) == nullptr) abandon("listen gave no listener");
  std::ranges::copy(handle.all(), listener.handle.begin());
  return listener;
}

Registration::Registration(const Comm& comm, Bytes bytes, int memory) : comm_(comm) {
  comm.owner->serve("regMr",
                    [&] { return comm.table->reg_mr(comm.pointer, bytes.data(), bytes.size(), memory, &region_); });
  written("regMr", region_);
}

Registration::Registration(const Comm& comm, Bytes bytes, DmaBuf buffer) : comm_(comm) {
  comm.owner->serve("regMrDmaBuf", [&] {
    return comm.table->reg_mr_dma_buf(comm.pointer, bytes.data(), bytes.size(), buffer.offset, buffer.descriptor,
                                      &region_);
  });
  written("regMrDmaBuf", region_);
}

void Registration::deregister() {
  if (region_ == kStalePointer) return;
  comm_.owner->release("deregMr", [&] { return comm_.table->dereg_mr(comm_.pointer, region_); });
  region_ = kStalePointer;
}

// One more size than is due serves as a guard.
Request::Request(const DeviceTable& table, void* pointer, size_t sizes)
    : table_(&table), pointer_(pointer), sizes_(sizes == 0 ? 0 : sizes + 1, kStaleInt) {}

bool Request::test() {
  if (pointer_ == nullptr) return true;
  int done = kStaleInt;
  check("test", table_->test(pointer_, &done, sizes_.empty() ? nullptr : sizes_.data()));
  if (done == kStaleInt) abandon("test left `done` stale");
  if (!sizes_.empty() && sizes_.back() != kStaleInt) abandon("test wrote too many sizes");
  if (done != 0) pointer_ = nullptr;
  return done != 0;
}

size_t Request::wait() {
  eventually("a request", [&] { return test(); });
  return sizes_.empty() ? 0 : size(0);
}

}  // namespace contract
