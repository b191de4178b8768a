#include "net/verbs/port.h"

#include <fcntl.h>
#include <linux/capability.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>

#include "base/error.h"
#include "net/topology/rdma_ports.h"

namespace sennit::net::verbs {
namespace {

std::atomic<size_t> all_pinned{0};

std::optional<uint64_t> memory_limit() {
  rlimit limit{};
  if (getrlimit(RLIMIT_MEMLOCK, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY) return std::nullopt;
  return limit.rlim_cur;
}

ibv_mr* register_with(const Port& port, const LastingMemory& memory, Region::Order order) {
  const Ibverbs& ibverbs = Ibverbs::get();
  int access = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | (memory.on_gpu ? IBV_ACCESS_REMOTE_READ : 0);
  bool relaxed = order == Region::Order::kRelaxed && port.relaxes_ordering() && ibverbs.reg_mr_iova2 != nullptr;
  if (relaxed) access |= IBV_ACCESS_RELAXED_ORDERING;
  auto address = reinterpret_cast<uintptr_t>(memory.data);
  if (memory.dma_buffer >= 0) {
    errno = EOPNOTSUPP;
    if (ibverbs.reg_dmabuf_mr == nullptr) return nullptr;
    return ibverbs.reg_dmabuf_mr(port.domain(), memory.offset, memory.bytes, address, memory.dma_buffer, access);
  }
  if (relaxed) return ibverbs.reg_mr_iova2(port.domain(), memory.data, memory.bytes, address, access);
  return ibverbs.reg_mr(port.domain(), memory.data, memory.bytes, access);
}

}  // namespace

Port::Port(RdmaPort facts, bool relaxed_ordering) : facts_(std::move(facts)), relaxed_ordering_(relaxed_ordering) {
  // As NCCL does. A child then lacks the pinned pages, which are only sennit's own and NCCL's.
  if (!forks_copy_pinned_pages()) Ibverbs::get().fork_init();
  context_ = open_rdma_device(facts_.device);
  domain_.reset(Ibverbs::get().alloc_pd(context()));
  if (!domain_) fail_to("make a protection domain", errno);
}

void Port::fail_to(std::string_view action, int code, size_t bytes) const {
  std::string cure;
  if (std::optional<uint64_t> limit = memory_limit(); limit && (code == ENOMEM || code == EPERM || code == EAGAIN)) {
    cure = text(
        "; the locked-memory limit is {} KiB, and sennit needs {} {} KiB; raise it with ulimit -l unlimited (for "
        "Docker, --ulimit memlock=-1)",
        *limit >> 10, bytes > 0 ? "at least" : "more than", (Region::pinned_bytes() + bytes + 1023) >> 10);
  }
  fail(Fault::kSystem, "cannot {} on {}: {}{}", action, facts_.name(), describe_errno(code), cure);
}

Region Region::try_to_register(const Port& port, const LastingMemory& memory, Order order) {
  Region region;
  region.region_.reset(register_with(port, memory, order));
  if (region && !memory.on_gpu) all_pinned += region.counted_ = memory.bytes;
  return region;
}

Region& Region::operator=(Region&& other) noexcept {
  std::swap(region_, other.region_);
  std::swap(counted_, other.counted_);
  return *this;
}

Region::~Region() {
  if (region_) all_pinned -= counted_;
}

size_t Region::pinned_bytes() { return all_pinned; }

OwnMemory::OwnMemory(const Port& port, size_t bytes) : mapping_(nullptr, {bytes}) {
  void* mapping = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED) fail_system("map memory for RDMA");
  mapping_.reset(static_cast<std::byte*>(mapping));
  madvise(mapping, bytes, MADV_DONTFORK);
  bind_memory_near(mapping, bytes, port.facts().numa_node);
  region_ = Region::try_to_register(port, {.data = data(), .bytes = bytes}, Region::Order::kStrict);
  if (!region_) port.fail_to("pin memory", errno, bytes);
}

void OwnMemory::Unmap::operator()(std::byte* data) const { munmap(data, bytes); }

bool forks_copy_pinned_pages() {
  static const bool kCopies = [] {
    auto* ask = Ibverbs::get().is_fork_initialized;
    return ask != nullptr && ask() == IBV_FORK_UNNEEDED;
  }();
  return kCopies;
}

std::optional<uint64_t> binding_memory_limit() {
  __user_cap_header_struct header{.version = _LINUX_CAPABILITY_VERSION_3, .pid = 0};
  std::array<__user_cap_data_struct, _LINUX_CAPABILITY_U32S_3> sets{};
  bool exempt = syscall(SYS_capget, &header, sets.data()) == 0 && (sets[0].effective >> CAP_IPC_LOCK & 1) != 0;
  return exempt ? std::nullopt : memory_limit();
}

Descriptor watchable_copy(int descriptor) {
  Descriptor copy = Descriptor::from([&] { return fcntl(descriptor, F_DUPFD_CLOEXEC, 0); });
  if (!copy || fcntl(copy.get(), F_SETFL, fcntl(copy.get(), F_GETFL) | O_NONBLOCK) != 0) {
    fail_system("watch an RDMA device");
  }
  return copy;
}

}  // namespace sennit::net::verbs
