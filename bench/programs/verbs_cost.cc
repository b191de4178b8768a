// Prints the CPU time of a message through the plugin's net table, over a fake libibverbs that moves no payload.
// One thread plays both ends' NCCL proxies. Each end has its own copy of the library, and so its own endpoint.
#include <dlfcn.h>
#include <sys/mman.h>

#include <array>
#include <ctime>
#include <utility>

#include "base/clock.h"
#include "base/error.h"
#include "bench/programs/program.h"
#include "plugin/abi/net.h"
#include "tests/fake_verbs/control.h"

namespace sennit::bench {
namespace {

constexpr int kBytes = 512 << 10;
constexpr int kInFlight = 8;
// Long enough for the further queue pairs that bulk traffic brings.
constexpr Duration kWarmUp = std::chrono::milliseconds(500);

void check(abi::Result result) {
  if (result != abi::Result::kSuccess) fail(Fault::kSystem, "the plugin returned {}", static_cast<int>(result));
}

const abi::NetTable<11>& load(const std::string& path) {
  void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  void* table = library != nullptr ? dlsym(library, "ncclNetPlugin_v11") : nullptr;
  if (table == nullptr) fail(Fault::kInvalidArgument, "cannot load the plugin: {}", dlerror());
  return *static_cast<const abi::NetTable<11>*>(table);
}

struct End {
  const abi::NetTable<11>& net;
  bool sends;
  void* context = nullptr;
  void* comm = nullptr;
  void* memory = nullptr;
  // A CPU that copied any of the payload would fault.
  char* buffer = static_cast<char*>(mmap(nullptr, kInFlight* kBytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  std::array<void*, kInFlight> requests{};
  int posted = 0;
  int done = 0;
  Duration busy{};

  End(const std::string& path, bool is_sender) : net(load(path)), sends(is_sender) {
    if (buffer == MAP_FAILED) fail_system("map a buffer");
    abi::NetConfig config{abi::kUnset};
    check(net.init(&context, 1, &config, nullptr, nullptr));
  }

  // As in a turn of NCCL's proxy: at most one new request, and one test of the oldest.
  void take_turn(int messages) {
    if (posted < messages && posted - done < kInFlight) {
      void*& request = requests[posted % kInFlight] = nullptr;
      void* data = buffer + posted % kInFlight * kBytes;
      size_t size = kBytes;
      int tag = 0;
      void* event = nullptr;
      check(sends ? net.isend(comm, data, size, tag, memory, event, &request)
                  : net.irecv(comm, 1, &data, &size, &tag, &memory, &event, &request));
      posted += request != nullptr ? 1 : 0;
    }
    if (done == posted) return;
    int ended = 0;
    int size = 0;
    check(net.test(requests[done % kInFlight], &ended, &size));
    if (ended != 0 && size != kBytes) fail(Fault::kMismatch, "a message of {} bytes came as {}", kBytes, size);
    done += ended;
  }
};

void connect(End& sender, End& receiver) {
  std::array<char, abi::kHandleBytes> handle{};
  void* listener = nullptr;
  abi::OffloadHandle* offload = nullptr;
  check(receiver.net.listen(receiver.context, 0, handle.data(), &listener));
  while (sender.comm == nullptr || receiver.comm == nullptr) {
    if (sender.comm == nullptr) check(sender.net.connect(sender.context, 0, handle.data(), &sender.comm, &offload));
    if (receiver.comm == nullptr) check(receiver.net.accept(listener, &receiver.comm, &offload));
  }
  check(receiver.net.close_listen(listener));
  for (End* end : {&sender, &receiver}) {
    check(end->net.register_memory(end->comm, end->buffer, kInFlight * kBytes, abi::kHostMemory, &end->memory));
  }
}

// Reading the clock for each end takes a part of the time, so the sum is measured without.
void stream(End& sender, End& receiver, int messages, bool time_each_end = false) {
  for (End* end : {&sender, &receiver}) {
    end->posted = end->done = 0;
    end->busy = {};
  }
  for (Time before = Clock::now(); sender.done < messages || receiver.done < messages;) {
    for (End* end : {&receiver, &sender}) {
      end->take_turn(messages);
      if (!time_each_end) continue;
      Time now = Clock::now();
      end->busy += now - std::exchange(before, now);
    }
  }
}

// Of all threads.
double cpu_microseconds() {
  timespec time{};
  clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &time);
  return static_cast<double>(time.tv_sec) * 1e6 + static_cast<double>(time.tv_nsec) / 1e3;
}

void measure(Place place, const std::string& sender_path, const std::string& receiver_path, int messages) {
  if (messages < 1) fail(Fault::kInvalidArgument, "--messages must be at least 1");
  fake_verbs::reset(fake_verbs::roce_devices(1), {.moves_payloads = false});
  End sender(sender_path, true);
  End receiver(receiver_path, false);
  if (&sender.net == &receiver.net) fail(Fault::kInvalidArgument, "--sender and --receiver must be two copies");
  connect(sender, receiver);
  for (Time end = Clock::now() + kWarmUp; Clock::now() < end;) stream(sender, receiver, 1000);

  fake_verbs::Counts before = fake_verbs::counts();
  double start = cpu_microseconds();
  stream(sender, receiver, messages);
  double both = (cpu_microseconds() - start) / messages;
  fake_verbs::Counts after = fake_verbs::counts();

  stream(sender, receiver, messages, true);
  double senders_share = to_seconds(sender.busy) / to_seconds(sender.busy + receiver.busy);
  auto each = [&](uint64_t total) { return static_cast<double>(total) / messages; };
  print_result(place, text(R"({{"both_us": {}, "sender_us": {}, "receiver_us": {}, "placed_bytes": {}, )"
                           R"("ring_bytes": {}, "posts": {}, "signalled": {}}})",
                           both, both * senders_share, both * (1 - senders_share),
                           each(after.writes.bytes - before.writes.bytes),
                           each(after.writes_with_immediate.bytes - before.writes_with_immediate.bytes),
                           each(after.posts - before.posts), each(after.signalled - before.signalled)));
  check(sender.net.deregister_memory(sender.comm, sender.memory));
  check(receiver.net.deregister_memory(receiver.comm, receiver.memory));
  check(sender.net.close_send(sender.comm));
  check(receiver.net.close_receive(receiver.comm));
  for (End* end : {&sender, &receiver}) check(end->net.finalize(end->context));
}

}  // namespace
}  // namespace sennit::bench

int main(int argc, char** argv) {
  using namespace sennit::bench;
  std::string sender;
  std::string receiver;
  int messages = 300'000;
  return run_program(argc, argv,
                     {{"--sender", "the path of the plugin", &sender},
                      {"--receiver", "the path of a copy of it", &receiver},
                      {"--messages", "how many are timed", &messages}},
                     [&](Place place) { measure(place, sender, receiver, messages); });
}
