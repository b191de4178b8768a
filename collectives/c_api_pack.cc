// The kernels that pack and unpack tensors, for the PyTorch backend.
#include "collectives/c_api.h"
#include "collectives/c_api_internal.h"
#include "collectives/device/buffers.h"
#include "collectives/device/gpu.h"

using namespace sennit;
using namespace sennit::c_api;

namespace {

const cuda::Launcher& launcher_for(sennit_group* group, int ordinal, void* stream) {
  if (ordinal < 0) fail(Fault::kInvalidArgument, "there is no GPU {}", ordinal);
  Group& member = *required(group, "group")->member;
  return member.use_gpu(device::context_of(static_cast<cuda::Stream>(stream), ordinal)).launcher();
}

std::vector<cuda::Piece> end_to_end(const sennit_internal_piece* pieces, uint64_t count) {
  std::vector<cuda::Piece> placed;
  size_t offset = 0;
  for (const auto& [data, bytes] : std::span(required(pieces, "pieces"), count)) {
    placed.push_back({data, offset, bytes});
    offset += bytes;
  }
  return placed;
}

}  // namespace

sennit_status sennit_internal_pack(sennit_group* group, int device, void* stream, const sennit_internal_piece* pieces,
                                   uint64_t count, void* flat) {
  return guarded([&] {
    launcher_for(group, device, stream).pack(end_to_end(pieces, count), flat, static_cast<cuda::Stream>(stream));
  });
}

sennit_status sennit_internal_unpack(sennit_group* group, int device, void* stream, const sennit_internal_piece* pieces,
                                     uint64_t count, const void* flat) {
  return guarded([&] {
    launcher_for(group, device, stream).unpack(end_to_end(pieces, count), flat, static_cast<cuda::Stream>(stream));
  });
}
