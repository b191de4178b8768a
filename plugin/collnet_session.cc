#include "plugin/collnet_session.h"

#include <algorithm>

#include "kernels/cuda/driver.h"
#include "plugin/abi/common.h"
#include "plugin/entry.h"
#include "plugin/env.h"

namespace sennit::plugin {
namespace {

// A handle is a contact, followed by the first mark if there is none to give.
constexpr std::byte kCannotListen{1};
constexpr std::byte kReducesOnGpu{2};
static_assert(net::kContactBytes < abi::kHandleBytes);

std::vector<net::Contact> contacts_of(std::span<void* const> handles) {
  std::vector<net::Contact> contacts;
  std::vector<int> failed;
  std::vector<int> on_gpu;
  for (size_t rank = 0; rank < handles.size(); ++rank) {
    const auto* handle = static_cast<const std::byte*>(handles[rank]);
    if (handle[net::kContactBytes] == kReducesOnGpu) on_gpu.push_back(static_cast<int>(rank));
    if (handle[net::kContactBytes] == kCannotListen) {
      failed.push_back(static_cast<int>(rank));
    } else {
      contacts.push_back(net::decode_contact({handle, net::kContactBytes}));
    }
  }
  if (!failed.empty()) {
    fail(Fault::kPeerLost, "CollNet is off, because {} (counting nodes) could not listen; the log there says why",
         name_ranks(failed));
  }
  if (!on_gpu.empty() && on_gpu.size() != handles.size()) {
    fail(Fault::kMismatch,
         "CollNet is off, because only {} (counting nodes) would reduce on the GPU; all hosts need the same "
         "SENNIT_COLLNET_REDUCE, and for gpu they need GPUDirect",
         name_ranks(on_gpu));
  }
  return contacts;
}

// Once NCCL's kernel spins, any call that loads or allocates can deadlock against it.
std::unique_ptr<GpuSeat> take_seat(std::shared_ptr<Engine> engine, int pointer_kinds) {
  cuda::Context context = nullptr;
  cuda::driver().cuCtxGetCurrent(&context);
  if (context == nullptr)
    fail(Fault::kSystem, "NCCL's proxy thread has no CUDA context; use SENNIT_COLLNET_REDUCE=cpu");
  return std::make_unique<GpuSeat>(std::move(engine), context, pointer_kinds);
}

}  // namespace

void require_collnet(const Runtime& runtime) {
  if (!runtime.offer().collnet) throw Declined{};
}

CollNetSession::CollNetSession(uint64_t communicator)
    : Session(communicator), enabled_(switched_on(nccl_variable, "NCCL_COLLNET_ENABLE", false)) {
  require_collnet(*runtime());
}

int CollNetSession::traffic_class() const {
  return has_context() ? runtime()->traffic_class(communicator()) : abi::kUnset;
}

CollNetSession::~CollNetSession() {
  if (used_ || !(enabled_ || listened_)) return;
  const char* reason =
      connected_
          ? "NCCL chose its own algorithms, as it does outside the tuner's sizes, under NCCL_ALGO or NCCL_PROTO, "
            "and from 2.32 on nodes with more GPUs than SENNIT_NCCL_DEVICES"
      : listened_ ? "it could not connect"
                  : "NCCL did not set it up here, as on one node, in a split communicator, or on a GPU that is no head";
  log(LogLevel::kInfo, "CollNet was enabled but carried nothing for communicator {:#x}: {}", communicator(), reason);
}

CollNetListener* CollNetSession::listen(int device, std::span<std::byte> handle) {
  listened_ = true;
  auto listener = std::make_unique<CollNetListener>();
  std::ranges::fill(handle, std::byte{0});
  try {
    std::shared_ptr<Engine> engine = engine_of(device, traffic_class());
    auto group = std::make_unique<Group>(engine);
    net::encode_contact(group->contact(), handle.first(net::kContactBytes));
    if (runtime()->offer().reduces_on_gpu()) {
      listener->seat = take_seat(engine, runtime()->device(device).pointer_kinds);
      handle[net::kContactBytes] = kReducesOnGpu;
    }
    listener->group = std::move(group);
    listener->endpoint = &engine->endpoint();
  } catch (...) {
    handle[net::kContactBytes] = kCannotListen;
    log(LogLevel::kWarn, "CollNet cannot listen, so it will be off on every node: {}", current_error().what());
  }
  return adopt(std::move(listener));
}

Member* CollNetSession::connect(CollNetListener& listener, std::span<void* const> handles, int rank) {
  std::unique_ptr<GpuSeat> seat = std::move(listener.seat);
  std::unique_ptr<Group> owned = std::move(listener.group);
  std::vector<net::Contact> contacts = contacts_of(handles);
  if (!owned) fail(Fault::kInvalidArgument, "the listener has failed or was used before");

  // Whatever can fail here alone comes before the join, which ends in an agreement.
  Group& group = *owned;
  cuda::Context context = seat ? seat->context() : nullptr;
  Member* member = adopt(std::make_unique<Member>(std::move(owned), *listener.endpoint, priority_of(traffic_class()),
                                                  used_, std::move(seat)));
  try {
    group.join(contacts, rank);
    if (context != nullptr) group.use_gpu(context);
  } catch (...) {
    close(member);
    throw;
  }
  connected_ = true;
  return member;
}

}  // namespace sennit::plugin
