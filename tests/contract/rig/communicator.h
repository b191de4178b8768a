#pragma once

// What NCCL holds for one rank of one communicator. As in NCCL, one thread makes the init and finalize calls, the
// service thread those that connect, register and close, and the progress thread (the test's own) moves the data.

#include <functional>
#include <optional>
#include <stdexcept>

#include "tests/contract/rig/buffer.h"
#include "tests/contract/rig/tables.h"
#include "tests/contract/rig/worker.h"

namespace contract {

// A call returned an error. Uncaught, it fails the test.
struct CallFailed : std::runtime_error {
  CallFailed(const std::string& call, int code)
      : std::runtime_error(call + " returned " + std::to_string(code)), result(code) {}
  int result;
};

void check(const char* call, int result);
// The error of the first call in `calls` that fails, or success.
int result_of(const std::function<void()>& calls);
// Fails the test if the call left its output as it was.
void* written(const char* call, void* output);

std::vector<Properties> list_devices(const DeviceTable& table);

struct Listener {
  void* comm = nullptr;
  Handle handle{};
};

class Communicator {
 public:
  enum Parts : uint8_t { kNetOnly, kNetAndCollNet };

  explicit Communicator(int version, uint64_t id = 1, int traffic_class = -1)
      : Communicator(version, kNetAndCollNet, id, traffic_class) {}
  Communicator(int version, Parts parts, uint64_t id = 1, int traffic_class = -1,
               const std::string& library = library_path());
  Communicator(const Communicator&) = delete;
  Communicator& operator=(const Communicator&) = delete;
  ~Communicator();

  const NetTable& net() const { return net_; }
  const CollTable& coll() const { return coll_; }
  void* net_context() const { return net_context_; }
  int traffic_class() const { return traffic_class_; }
  int devices() const { return devices_; }

  // Makes a call on the service thread. The first throws its error, and the second, for destructors, reports it.
  void serve(const char* what, const std::function<int()>& call) { check(what, service_.run(what, call)); }
  void release(const char* what, const std::function<int()>& call);

  Listener listen(const DeviceTable& table, int device = 0);

  // The first half of the end, for tests that do something before the second.
  void finalize_net();

 private:
  Library library_;
  NetTable net_;
  CollTable coll_;
  Parts parts_;
  int traffic_class_;
  int devices_ = kStaleInt;
  void* net_context_ = kStalePointer;
  void* coll_context_ = kStalePointer;
  bool net_finalized_ = false;
  Worker creator_;
  Worker service_;
};

// A send, receive or CollNet comm.
struct Comm {
  Communicator* owner = nullptr;
  const DeviceTable* table = nullptr;
  void* pointer = nullptr;
};

struct DmaBuf {
  int descriptor;
  uint64_t offset;
};

class Registration {
 public:
  Registration(const Comm& comm, Bytes bytes, int memory = kHostMemory);
  Registration(const Comm& comm, Bytes bytes, DmaBuf buffer);
  Registration(const Registration&) = delete;
  Registration& operator=(const Registration&) = delete;
  ~Registration() { deregister(); }

  void* region() const { return region_; }
  void deregister();

 private:
  Comm comm_;
  void* region_ = kStalePointer;
};

// Deregistered before it is unmapped.
struct RegisteredBuffer : Buffer, Registration {
  RegisteredBuffer(const Comm& comm, size_t size) : Buffer(size), Registration(comm, all()) {}
};

// A posted call. It is tested until done and never again.
class Request {
 public:
  // `sizes` is how many sizes `test` may write; with none, it gets a null pointer.
  Request(const DeviceTable& table, void* pointer, size_t sizes = 1);

  bool test();
  // Returns the first size, or 0 if there is none.
  size_t wait();
  size_t size(size_t index) const { return sizes_.at(index); }

 private:
  const DeviceTable* table_;
  void* pointer_;  // null once done
  std::vector<int> sizes_;
};

}  // namespace contract
