#include "tests/contract/rig/connection.h"

#include <algorithm>

#include "tests/contract/rig/wait.h"

namespace contract {
namespace {

size_t position_of(size_t message) { return message * 1009; }

}  // namespace

Attempt::Attempt(Communicator& owner, const Handle& handle, int device) : comm_{&owner, &owner.net()}, device_(device) {
  std::ranges::copy(handle, handle_.data());
}

Attempt::Attempt(Communicator& owner, const Listener& listener)
    : comm_{&owner, &owner.net()}, listener_(listener.comm) {}

bool Attempt::poll(bool offer_device_handle) {
  if (comm_.pointer != nullptr) return true;
  Communicator& owner = *comm_.owner;
  const char* what = sends() ? "connect" : "accept";
  void* comm = kStalePointer;
  void* device_handle = nullptr;
  void** offered = offer_device_handle ? &device_handle : nullptr;
  owner.serve(what, [&] {
    if (!sends()) return owner.net().accept(listener_, &comm, offered);
    return owner.net().connect(owner.net_context(), device_, owner.traffic_class(), handle_.data(), &comm, offered);
  });
  if (device_handle != nullptr) report("a device handle was stored, which can switch off NCCL's proxy");
  comm_.pointer = written(what, comm);
  if (comm == nullptr) return false;
  scrub(handle_.all());
  if (!sends()) owner.serve("closeListen", [&] { return owner.net().close_listen(listener_); });
  return true;
}

void Attempt::finish() {
  eventually(sends() ? "connect" : "accept", [&] { return poll(); });
}

Connection::Connection(Attempt& attempt) { adopt(attempt); }

Connection::Connection(Communicator& communicator, Rank& rank, int sender) {
  if (rank.index() == sender) {
    Attempt attempt(communicator, rank.gather({}).at(1 - sender), communicator.devices() - 1);
    adopt(attempt);
  } else {
    Listener listener = communicator.listen(communicator.net());
    rank.gather(listener.handle);
    Attempt attempt(communicator, listener);
    adopt(attempt);
  }
}

void Connection::adopt(Attempt& attempt) {
  attempt.finish();
  static_cast<Comm&>(*this) = attempt.comm();
  sends_ = attempt.sends();
}

void Connection::close() {
  if (pointer == nullptr) return;
  const NetTable& net = owner->net();
  owner->release(sends_ ? "closeSend" : "closeRecv",
                 [&] { return sends_ ? net.close_send(pointer) : net.close_recv(pointer); });
  pointer = nullptr;
}

Request Connection::start(Bytes bytes, void* region, int tag, void* request) const {
  const NetTable& net = owner->net();
  const char* what = sends_ ? "isend" : "irecv";
  check(what, sends_ ? net.isend(pointer, bytes.data(), bytes.size(), tag, region, &request)
                     : net.irecv(pointer, {&bytes, 1}, {&tag, 1}, region, true, &request));
  if (written(what, request) == nullptr) abandon(std::string(what) + " did not take a call within NCCL's limits");
  return {net, request};
}

Request Connection::post(Bytes bytes, const Registration& registration, int tag) const {
  return start(bytes, registration.region(), tag, kStalePointer);
}

Request Connection::post_marked(Bytes bytes, const Registration& registration) const {
  return start(bytes, registration.region(), 0, kOptionalCompletion);
}

Request Connection::post_message(Bytes bytes, const Registration& registration, size_t number) const {
  if (sends_) {
    noise().fill(bytes, position_of(number));
  } else {
    scrub(bytes);
  }
  return post(bytes, registration);
}

void Connection::finish_message(Request& request, Bytes bytes, size_t number) const {
  std::string what = "message " + std::to_string(number);
  size_t size = request.wait();
  if (size != bytes.size()) {
    report(what + " has " + std::to_string(bytes.size()) + " bytes, but test reported " + std::to_string(size));
  }
  noise().expect(bytes, position_of(number), what);
  // NCCL reuses a slot as soon as its request is done.
  scrub(bytes);
}

void Connection::pass_message(size_t size, size_t number) const {
  RegisteredBuffer buffer(*this, size);
  Request request = post_message(buffer.all(), buffer, number);
  finish_message(request, buffer.all(), number);
}

void expect_net_works(Communicator& communicator) {
  Listener listener = communicator.listen(communicator.net());
  Attempt connecting(communicator, listener.handle);
  Attempt accepting(communicator, listener);
  eventually("a connection to the same communicator", [&] {
    bool connected = connecting.poll();
    return accepting.poll() && connected;
  });
  Connection out(connecting);
  Connection in(accepting);
  RegisteredBuffer source(out, 4 * kKiB);
  RegisteredBuffer sink(in, 4 * kKiB);
  Request sent = out.post_message(source.all(), source, 0);
  Request received = in.post_message(sink.all(), sink, 0);
  in.finish_message(received, sink.all(), 0);
  out.finish_message(sent, source.all(), 0);
}

}  // namespace contract
