#include "tests/verbs/rig.h"

#include <gtest/gtest-spi.h>
#include <sys/mman.h>
#include <unistd.h>

#include <iostream>
#include <mutex>

namespace sennit::net::test {
namespace {

std::mutex log_mutex;
std::string all_lines;
std::string warning_lines;

void collect(LogLevel level, const char* line) {
  std::scoped_lock lock(log_mutex);
  all_lines += text("{}\n", line);
  if (level == LogLevel::kWarn) warning_lines += text("{}\n", line);
}

}  // namespace

std::shared_ptr<Endpoint> endpoint_on(const std::string& devices, Variables variables, size_t own_ports) {
  variables.insert({{"SENNIT_TRANSPORT", "verbs"},
                    {"NCCL_SOCKET_IFNAME", "lo"},
                    {"NCCL_IB_HCA", devices},
                    {"NCCL_HOSTID", std::to_string(fresh_id())}});
  Settings settings = parse_settings(sennit::test::lookup_in(variables));
  Host host = discover_host(settings);
  host.own_ports = std::min(host.own_ports, own_ports);
  // As if this host had a GPU driver.
  for (RdmaPort& port : host.rdma_ports) port.takes_gpu_memory = port.takes_dma_buffers = true;
  return std::make_shared<Endpoint>(settings, host);
}

Pair pair_with(const Variables& first, const Variables& second) {
  return {endpoint_on("fake0", first), endpoint_on("fake1", second)};
}

uint32_t fresh_id() {
  static std::atomic<uint32_t> next{1U << 20};
  return next++;
}

testing::AssertionResult exchanges(const Pair& pair, size_t size) {
  for (auto [from, to] : {std::pair(pair.a.get(), pair.b.get()), std::pair(pair.b.get(), pair.a.get())}) {
    uint32_t id = fresh_id();
    auto& receive = to->receive(id, size);
    auto& send = from->send(id, size);
    if (auto result = to->gets(receive, size); !result) return result;
    if (auto result = from->succeeds(send); !result) return result;
    receive.bytes = std::vector<std::byte>();
    send.bytes = std::vector<std::byte>();
  }
  return testing::AssertionSuccess();
}

testing::AssertionResult comes_to_use_rdma(const Pair& pair) {
  for (Time end = deadline(); Clock::now() < end; std::this_thread::sleep_for(std::chrono::milliseconds(20))) {
    uint64_t before = fake::counts().writes.bytes;
    if (auto result = exchanges(pair, kMiB); !result) return result;
    if (fake::counts().writes.bytes - before == 2 * kMiB) return testing::AssertionSuccess();
  }
  return testing::AssertionFailure() << "it never did; the link is to " << route_of(*pair.a);
}

testing::AssertionResult stays_on_tcp(const Pair& pair) {
  uint64_t before = fake::counts().writes.bytes;
  for (int round = 0; round < 3; ++round) {
    if (auto result = exchanges(pair, kMiB); !result) return result;
    pair.pause(1);
  }
  std::string route = route_of(*pair.a);
  if (fake::counts().writes.bytes == before && route.find("over tcp") != std::string::npos) {
    return testing::AssertionSuccess();
  }
  return testing::AssertionFailure() << "the link is to " << route;
}

bool comes_true(const std::function<bool()>& condition) {
  for (Time end = deadline(); Clock::now() < end; std::this_thread::sleep_for(std::chrono::milliseconds(1))) {
    if (condition()) return true;
  }
  return false;
}

std::string route_of(const Station& station) {
  auto lock = station.endpoint->lock();
  return station.endpoint->describe(*station.link);
}

bool works(const fake::QueuePairView& pair) { return pair.alive && pair.attributes.qp_state == IBV_QPS_RTS; }

std::vector<fake::QueuePairView> working_pairs(const std::string& port) {
  std::vector<fake::QueuePairView> pairs = fake::queue_pairs();
  std::erase_if(pairs,
                [&](const fake::QueuePairView& pair) { return !works(pair) || (!port.empty() && pair.port != port); });
  return pairs;
}

std::set<std::string> working_paths() {
  std::set<std::string> paths;
  for (const fake::QueuePairView& pair : working_pairs()) paths.insert(pair.port + ">" + pair.peer_port);
  return paths;
}

Log::Log() {
  all_lines.clear();
  warning_lines.clear();
  set_log_sink(collect, true);
}

Log::~Log() {
  set_log_sink(nullptr);
  if (testing::Test::HasFailure()) std::cerr << "The log:\n" << all();
}

std::string Log::all() const {
  std::scoped_lock lock(log_mutex);
  return all_lines;
}

std::string Log::warnings() const {
  std::scoped_lock lock(log_mutex);
  return warning_lines;
}

// Such a process tells GoogleTest's listeners nothing, and only its standard error is shown.
void run_and_exit(const std::function<void()>& body) {
  testing::TestPartResultArray failures;
  {
    using Reporter = testing::ScopedFakeTestPartResultReporter;
    Reporter reporter(Reporter::INTERCEPT_ALL_THREADS, &failures);
    body();
    EXPECT_EQ(fake::leaks(), "");
  }
  for (int i = 0; i < failures.size(); ++i) std::cerr << failures.GetTestPartResult(i);
  _exit(failures.size() == 0 ? 0 : 1);
}

Pages::Pages(size_t bytes) {
  void* mapping = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED) fail_system("map pages");
  all = {static_cast<std::byte*>(mapping), bytes};
}

Pages::~Pages() { munmap(data(), all.size()); }

void Pages::protect(int protection) const { ASSERT_EQ(mprotect(data(), all.size(), protection), 0); }

Tracked<Receive>& receive_into(Station& station, uint32_t id, std::span<std::byte> memory, Pinned* pinned,
                               bool direct) {
  return station.receive(id, 0, [&](Receive& receive) {
    receive.data = memory.data();
    receive.capacity = memory.size();
    receive.memory = pinned;
    receive.direct = direct;
  });
}

Tracked<Send>& send_from(Station& station, uint32_t id, std::span<const std::byte> memory, Pinned* pinned,
                         bool direct) {
  return station.lend(id, memory, [&](Send& send) {
    send.memory = pinned;
    send.direct = direct;
  });
}

GpuBuffer::GpuBuffer(const Station& station, size_t bytes, By way)
    : memory(bytes),
      pinned(station.endpoint->pin({.data = memory.data(),
                                    .bytes = bytes,
                                    .on_gpu = true,
                                    .dma_buffer = way == By::kDmaBuffer ? memory.descriptor() : -1})) {}

}  // namespace sennit::net::test
