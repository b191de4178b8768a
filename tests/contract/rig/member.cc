#include "tests/contract/rig/member.h"

#include <algorithm>

#include "tests/contract/rig/wait.h"

namespace contract {

Member::Member(Communicator& communicator, const Listener& listener, const std::vector<Handle>& handles, int index)
    : Comm{&communicator, &communicator.coll()}, index_(index) {
  connect(listener, handles);
}

Member::Member(Communicator& communicator, Rank& rank)
    : Comm{&communicator, &communicator.coll()}, index_(rank.index()) {
  Listener listener = communicator.listen(communicator.coll());
  connect(listener, rank.gather(listener.handle));
}

void Member::connect(const Listener& listener, const std::vector<Handle>& handles) {
  size_ = static_cast<int>(handles.size());
  Buffer copies(handles.size() * (kHandleBytes + sizeof(void*)));
  auto* pointers = reinterpret_cast<void**>(copies.data() + handles.size() * kHandleBytes);
  for (size_t i = 0; i < handles.size(); ++i) {
    pointers[i] = std::memcpy(copies.data() + i * kHandleBytes, handles[i].data(), kHandleBytes);
  }
  const CollTable& coll = owner->coll();
  void* comm = kStalePointer;
  int result = result_of([&] {
    owner->serve("CollNet connect", [&] { return coll.connect(pointers, size_, index_, listener.comm, &comm); });
  });
  if ((written("CollNet connect", comm) != nullptr) != (result == kSuccess)) {
    abandon("CollNet connect must give a comm if it succeeds, and null if it fails");
  }
  check("CollNet connect", result);
  copies.unmap();
  pointer = comm;
  owner->serve("CollNet closeListen", [&] { return coll.close_listen(listener.comm); });
}

void Member::close() {
  if (pointer == nullptr) return;
  owner->release("closeColl", [&] { return owner->coll().close_coll(pointer); });
  pointer = nullptr;
}

Request Member::taken(const char* call, void* request) const {
  if (written(call, request) == nullptr) abandon(std::string(call) + " refused a call");
  return {*table, request};
}

Request Member::all_reduce(Bytes send, Bytes receive, Type type, Op op, void* send_region, void* receive_region) const {
  void* request = kStalePointer;
  check("iallreduce", owner->coll().iallreduce(pointer, send.data(), receive.data(), send.size() / size_of(type), type,
                                               op, send_region, receive_region, &request));
  return taken("iallreduce", request);
}

void Member::expect_all_reduce(size_t count, Type type, Op op, bool in_place) const {
  Reference values = reference(type, op);
  size_t bytes = count * size_of(type);
  RegisteredBuffer send(*this, bytes);
  RegisteredBuffer separate(*this, bytes);
  RegisteredBuffer& receive = in_place ? send : separate;
  scrub(receive.all());
  values.input.fill(send.all(), bytes);
  all_reduce(send.all(), receive.all(), type, op, send.region(), receive.region()).wait();
  values.result.expect(receive.all(), bytes, "the result of " + values.name);
  if (!in_place) values.input.expect(send.all(), bytes, "the send range of " + values.name);
}

}  // namespace contract
