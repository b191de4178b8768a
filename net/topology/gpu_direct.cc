#include "net/topology/gpu_direct.h"

#include <dlfcn.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <cerrno>
#include <cstdlib>

namespace sennit::net {
namespace {

// Never closed: the driver does not expect to be unloaded.
bool has_gpu_driver() { return dlopen("libcuda.so.1", RTLD_LAZY | RTLD_LOCAL) != nullptr; }

bool has_peer_memory_module() {
  constexpr std::array kFiles = {"/sys/module/nvidia_peermem/version", "/sys/kernel/mm/memory_peers/nv_mem/version",
                                 "/sys/kernel/mm/memory_peers/nv_mem_nc/version"};
  return std::ranges::any_of(kFiles, [](const char* file) { return access(file, F_OK) == 0; });
}

// Asked to register no descriptor, a driver that knows dma-buf objects to the descriptor and others to the request.
bool knows_dma_buffers(ibv_context* context) {
  const Ibverbs& verbs = Ibverbs::get();
  if (verbs.reg_dmabuf_mr == nullptr) return false;
  VerbsOwner<ibv_pd> domain(verbs.alloc_pd(context));
  if (!domain) return false;
  errno = 0;
  VerbsOwner<ibv_mr> region(verbs.reg_dmabuf_mr(domain.get(), 0, 0, 0, -1, 0));
  return errno != EOPNOTSUPP && errno != EPROTONOSUPPORT;
}

}  // namespace

GpuDirect probe_gpu_direct(ibv_context* context) {
  if (!has_gpu_driver()) return {};
  return {has_peer_memory_module(), knows_dma_buffers(context)};
}

std::optional<Distance> gpu_direct_reach(std::string_view level) {
  // By NCCL's old numbers.
  constexpr std::array<std::string_view, 5> kNames = {"LOC", "PIX", "PXB", "PHB", "SYS"};
  constexpr std::array<std::optional<Distance>, 5> kReaches = {std::nullopt, Distance::kOneSwitch, Distance::kSwitches,
                                                               Distance::kHostBridge, Distance::kOtherPackage};
  if (!level.empty() && std::isdigit(static_cast<unsigned char>(level.front())) != 0) {
    return kReaches[std::min<uint64_t>(std::strtoull(std::string(level).c_str(), nullptr, 0), kReaches.size() - 1)];
  }
  const auto* name = std::ranges::find(kNames, level);
  return name != kNames.end() ? kReaches[name - kNames.begin()] : Distance::kSwitches;
}

}  // namespace sennit::net
