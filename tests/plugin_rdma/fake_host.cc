#include "tests/plugin_rdma/fake_host.h"

#include <dlfcn.h>
#include <unistd.h>

#include <algorithm>

#include "tests/plugin_rdma/peer_memory.h"

namespace contract {

void OnFakeHost::run_on(const FakeHost& host, const std::function<void()>& body) {
  Job job = Job().with("NCCL_IB_DISABLE=0").with("SENNIT_COLLNET=auto").with("SENNIT_TRANSPORT=auto");
  for (const std::string& setting : host.settings) job = job.with(setting);
  run(job, [&](Rank&) {
    if (dlopen(library_path("../tests/fake-cuda/libcuda.so.1").c_str(), RTLD_NOW) == nullptr) abandon(dlerror());
    bool peer_memory = host.gpu == Gpu::kPeerMemory || host.gpu == Gpu::kBoth;
    sennit::test::pretend_peer_memory(peer_memory);
    std::vector<fake_verbs::Device> devices = host.devices;
    for (fake_verbs::Device& device : devices) {
      device.takes_peer_memory = peer_memory;
      device.takes_dma_buffers = device.takes_dma_buffers && (host.gpu == Gpu::kDmaBuf || host.gpu == Gpu::kBoth);
    }
    fake_verbs::reset(devices, host.options);
    body();
    EXPECT_EQ(fake_verbs::leaks(), "");
  });
}

Pair::Pair(Communicator& from, int from_device, Communicator& to, int to_device) {
  Listener listener = to.listen(to.net(), to_device);
  Attempt connecting(from, listener.handle, from_device);
  Attempt accepting(to, listener);
  eventually("a connection", [&] {
    bool connected = connecting.poll();
    return accepting.poll() && connected;
  });
  out_.emplace(connecting);
  in_.emplace(accepting);
}

void Pair::pass_host_message(size_t size) {
  RegisteredBuffer source(out(), size);
  RegisteredBuffer sink(in(), size);
  Request sent = out().post_message(source.all(), source, size);
  Request received = in().post_message(sink.all(), sink, size);
  in().finish_message(received, sink.all(), size);
  out().finish_message(sent, source.all(), size);
}

Area::Area(const Comm& comm, Memory kind, size_t size) {
  bytes_ = kind == kHostMemory ? host_.emplace(size).all() : Bytes(gpu_.emplace(kLead + size).data() + kLead, size);
  if (kind != kDmaBufMemory) {
    registration_.emplace(comm, bytes_, kind);
    return;
  }
  int descriptor = dup(gpu_->descriptor());
  registration_.emplace(comm, bytes_, DmaBuf{descriptor, kLead});
  close(descriptor);
}

void Area::write(size_t offset, std::span<const std::byte> bytes) {
  if (gpu_) return gpu_->fill(kLead + offset, bytes);
  std::ranges::copy(bytes, bytes_.subspan(offset).begin());
}

std::vector<std::byte> Area::read(size_t offset, size_t size) const {
  if (gpu_) return gpu_->read(kLead + offset, size);
  Bytes bytes = part(offset, size);
  return {bytes.begin(), bytes.end()};
}

std::vector<std::byte> noise_bytes(size_t size, size_t position) {
  std::vector<std::byte> bytes(size);
  noise().fill(bytes, position);
  return bytes;
}

}  // namespace contract
