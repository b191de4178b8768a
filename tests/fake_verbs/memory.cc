// Protection domains, registered memory, and memory that stands in for a GPU's.
#include <dlfcn.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <system_error>
#include <utility>

#include "tests/fake_cuda/gpu_direct.h"
#include "tests/fake_verbs/fabric.h"

namespace fake_verbs {
namespace {

const size_t kPage = sysconf(_SC_PAGESIZE);
// A remote key differs from its local one, so that neither passes for the other.
constexpr uint32_t kRemoteBit = 1U << 31;

size_t pages_around(uint64_t address, size_t bytes) { return (address % kPage + bytes + kPage - 1) / kPage * kPage; }

// Faults the pages in, as pinning does. Kernels before 5.14 can only tell whether they are mapped.
bool can_pin(uint64_t address, size_t bytes, bool writes) {
  void* first = reinterpret_cast<void*>(address - address % kPage);
  int advice = writes ? MADV_POPULATE_WRITE : MADV_POPULATE_READ;
  if (madvise(first, 0, advice) != 0) return msync(first, pages_around(address, bytes), MS_ASYNC) == 0;
  return madvise(first, pages_around(address, bytes), advice) == 0;
}

template <class Test>
std::shared_ptr<GpuMemory::Pages> find_gpu_memory(const Test& test) {
  for (const auto& known : fabric.gpu_memory) {
    if (auto pages = known.lock(); pages && test(*pages)) return pages;
  }
  return nullptr;
}

// Asks the stand-in CUDA driver, if it is loaded, through that function of gpu_direct.h. Not under the lock.
template <class Key>
std::shared_ptr<GpuMemory::Pages> ask_driver(const char* function, Key key) {
  void* driver = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
  if (driver == nullptr) return nullptr;
  auto* find = reinterpret_cast<bool (*)(Key, fake_cuda::Pages*)>(dlsym(driver, function));
  fake_cuda::Pages found;
  if (find == nullptr || !find(key, &found)) return nullptr;
  return std::make_shared<GpuMemory::Pages>(
      GpuMemory::Pages{-1, found.bytes, found.address, found.contents, found.freed});
}

ibv_mr* refused(int error) {
  refuse(error);
  return nullptr;
}

ibv_mr* admit(ibv_pd* domain, Region region) {
  RegionView& view = region.view;
  if ((view.access & IBV_ACCESS_REMOTE_WRITE) != 0 && (view.access & IBV_ACCESS_LOCAL_WRITE) == 0) {
    return refused(misuse(EINVAL, "remote writes need IBV_ACCESS_LOCAL_WRITE"));
  }
  if (view.bytes == 0) return refused(misuse(EINVAL, "no bytes are registered"));
  view.device = domain->context->device->name;
  view.on_gpu = region.gpu != nullptr;
  region.context = domain->context;
  region.pd = domain;
  region.length = view.bytes;
  region.lkey = fabric.next_key++;
  region.rkey = region.lkey | kRemoteBit;
  fabric.locked += region.locked;
  ++static_cast<Domain*>(domain)->children;
  ++fabric.alive["region"];
  ++fabric.counts.registrations;
  auto* made = new Region(std::move(region));
  return fabric.regions[made->lkey] = made;
}

}  // namespace

Region* find_region(uint32_t key, bool remote, const ibv_pd* domain, uint64_t address, uint64_t bytes,
                    unsigned access) {
  auto found = fabric.regions.find(remote ? key ^ kRemoteBit : key);
  if (found == fabric.regions.end()) return nullptr;
  Region& region = *found->second;
  const RegionView& view = region.view;
  if (region.pd != domain || (view.access & access) != access) return nullptr;
  if (address < view.address || bytes > view.bytes || address - view.address > view.bytes - bytes) return nullptr;
  bool freed = region.gpu && region.gpu->freed && *region.gpu->freed;
  if (!region.stale && !freed) return &region;
  misuse(EFAULT, "a registration is used after its pages were replaced");
  return nullptr;
}

void flush_gpu_writes(Jack& jack) {
  for (const UnflushedWrite& write : std::exchange(jack.unflushed, {})) {
    std::memcpy(write.to, write.bytes.data(), write.bytes.size());
  }
}

void pages_replaced(const void* address, size_t bytes) {
  Locked locked;
  const auto* first = static_cast<const std::byte*>(address);
  for (auto& [key, region] : fabric.regions) {
    if (region->memory < first + bytes && first < region->memory + region->length) region->stale = true;
  }
}

std::vector<RegionView> regions() {
  Locked locked;
  std::vector<RegionView> views;
  views.reserve(fabric.regions.size());
  for (const auto& [key, region] : fabric.regions) views.push_back(region->view);
  return views;
}

size_t locked_bytes() {
  Locked locked;
  return fabric.locked;
}

GpuMemory::Pages::~Pages() {
  if (freed) return;
  munmap(forbidden, bytes);
  munmap(alias, bytes);
  close(descriptor);
}

GpuMemory::GpuMemory(size_t bytes) : pages_(std::make_shared<Pages>()) {
  auto check = [](bool good) {
    if (!good) throw std::system_error(errno, std::generic_category(), "fake GPU memory");
  };
  auto map = [&](int protection) {
    void* address = mmap(nullptr, pages_->bytes, protection, MAP_SHARED, pages_->descriptor, 0);
    check(address != MAP_FAILED);
    return static_cast<std::byte*>(address);
  };
  pages_->bytes = pages_around(0, bytes);
  pages_->descriptor = memfd_create("fake-gpu", MFD_CLOEXEC);
  check(ftruncate(pages_->descriptor, static_cast<off_t>(pages_->bytes)) == 0);
  pages_->forbidden = map(PROT_NONE);
  pages_->alias = map(PROT_READ | PROT_WRITE);
  Locked locked;
  std::erase_if(fabric.gpu_memory, [](const auto& known) { return known.expired(); });
  fabric.gpu_memory.push_back(pages_);
}

GpuMemory::~GpuMemory() = default;

std::byte* GpuMemory::data() const { return pages_->forbidden; }
size_t GpuMemory::size() const { return pages_->bytes; }
int GpuMemory::descriptor() const { return pages_->descriptor; }

void GpuMemory::fill(size_t offset, std::span<const std::byte> bytes) {
  Locked locked;
  std::ranges::copy(bytes, pages_->alias + offset);
}

std::vector<std::byte> GpuMemory::read(size_t offset, size_t bytes) const {
  Locked locked;
  return {pages_->alias + offset, pages_->alias + offset + bytes};
}

FAKE_VERBS_EXPORT ibv_pd* ibv_alloc_pd(ibv_context* context) {
  Locked locked;
  if (enter("alloc_pd") != 0) return nullptr;
  ++context_of(context).children;
  ++fabric.alive["domain"];
  return new Domain{{context, 0}};
}

FAKE_VERBS_EXPORT int ibv_dealloc_pd(ibv_pd* pd) {
  Locked locked;
  auto* domain = static_cast<Domain*>(pd);
  if (domain->children != 0) return misuse(EBUSY, "a domain is freed before its regions and queue pairs");
  --context_of(pd->context).children;
  --fabric.alive["domain"];
  delete domain;
  return 0;
}

FAKE_VERBS_EXPORT ibv_mr* ibv_reg_mr_iova2(ibv_pd* pd, void* addr, size_t length, uint64_t iova, unsigned access) {
  auto address = reinterpret_cast<uint64_t>(addr);
  Region region{};
  region.addr = addr;
  region.memory = static_cast<std::byte*>(addr);
  region.view.address = iova;
  region.view.bytes = length;
  region.view.access = access;
  std::unique_lock lock(fabric.mutex);
  if (enter("reg_mr") != 0) return nullptr;
  auto holds_it = [&](const GpuMemory::Pages& pages) {
    return region.memory >= pages.forbidden && region.memory + length <= pages.forbidden + pages.bytes;
  };
  region.gpu = find_gpu_memory(holds_it);
  if (!region.gpu && fabric.options.moves_payloads) {
    // A fault may wait for a thread that calls this library.
    lock.unlock();
    bool pinned = can_pin(address, length, (access & IBV_ACCESS_LOCAL_WRITE) != 0);
    if (!pinned) region.gpu = ask_driver<const void*>("fake_cuda_pages_at", addr);
    if (!pinned && !(region.gpu && holds_it(*region.gpu))) return refused(EFAULT);
    lock.lock();
  }
  if (region.gpu) {
    if (!context_of(pd->context).card->model.takes_peer_memory) return refused(EFAULT);
    region.memory = region.gpu->alias + (region.memory - region.gpu->forbidden);
    return admit(pd, std::move(region));
  }
  region.locked = pages_around(address, length);
  if (fabric.locked + region.locked > fabric.options.locked_memory_limit) return refused(ENOMEM);
  return admit(pd, std::move(region));
}

// The old entry point drops the optional flags, such as relaxed ordering.
FAKE_VERBS_EXPORT ibv_mr* ibv_reg_mr(ibv_pd* pd, void* addr, size_t length, int access) {
  return ibv_reg_mr_iova2(pd, addr, length, reinterpret_cast<uint64_t>(addr), access & ~IBV_ACCESS_OPTIONAL_RANGE);
}

FAKE_VERBS_EXPORT ibv_mr* ibv_reg_dmabuf_mr(ibv_pd* pd, uint64_t offset, size_t length, uint64_t iova, int fd,
                                            int access) {
  std::shared_ptr<GpuMemory::Pages> exported = fd >= 0 ? ask_driver("fake_cuda_pages_of", fd) : nullptr;
  Locked locked;
  if (enter("reg_dmabuf_mr") != 0) return nullptr;
  if (!context_of(pd->context).card->model.takes_dma_buffers) return refused(EOPNOTSUPP);
  struct stat given {};
  if (fstat(fd, &given) != 0) return refused(EBADF);
  Region region{};
  region.gpu = find_gpu_memory([&](const GpuMemory::Pages& pages) {
    struct stat known {};
    return fstat(pages.descriptor, &known) == 0 && known.st_dev == given.st_dev && known.st_ino == given.st_ino;
  });
  if (exported) region.gpu = exported;
  if (!region.gpu || offset + length > region.gpu->bytes || offset % kPage != iova % kPage) return refused(EINVAL);
  region.addr = reinterpret_cast<void*>(offset);
  region.memory = region.gpu->alias + offset;
  region.view.address = iova;
  region.view.bytes = length;
  region.view.access = access;
  region.view.dma_buffer = true;
  return admit(pd, std::move(region));
}

FAKE_VERBS_EXPORT int ibv_dereg_mr(ibv_mr* mr) {
  Locked locked;
  ++fabric.calls["dereg_mr"];
  auto* region = static_cast<Region*>(mr);
  fabric.regions.erase(region->lkey);
  fabric.locked -= region->locked;
  --static_cast<Domain*>(region->pd)->children;
  --fabric.alive["region"];
  delete region;
  return 0;
}

}  // namespace fake_verbs
