#pragma once

#include <gmock/gmock.h>

#include <set>

#include "tests/fake_verbs/control.h"
#include "tests/net/stations.h"
#include "tests/support/variables.h"

// Endpoints on the fake's ports.
namespace sennit::net::test {

namespace fake = fake_verbs;
using sennit::test::Variables;

inline constexpr size_t kKiB = size_t{1} << 10;
inline constexpr size_t kMiB = size_t{1} << 20;

// On a host of its own and under SENNIT_TRANSPORT=verbs, unless the variables say otherwise. `devices` is NCCL_IB_HCA.
// The ports after the first `own_ports` stand by.
std::shared_ptr<Endpoint> endpoint_on(const std::string& devices, Variables variables = {},
                                      size_t own_ports = kMostPorts);

// One end on fake0, the other on fake1.
Pair pair_with(const Variables& first, const Variables& second);
inline Pair pair_with(const Variables& both = {}) { return pair_with(both, both); }

// A number that no message has had.
uint32_t fresh_id();

// A message of that size arrives intact, each way.
testing::AssertionResult exchanges(const Pair& pair, size_t size);
// A large message, each way, goes from buffer to buffer by RDMA writes. It may take a while until one does.
testing::AssertionResult comes_to_use_rdma(const Pair& pair);
// Messages go on arriving while the endpoints tick a few times, and none uses RDMA.
testing::AssertionResult stays_on_tcp(const Pair& pair);

// Sleeps, and so leaves progress to the endpoints' own threads. False after a generous deadline.
bool comes_true(const std::function<bool()>& condition);

std::string route_of(const Station& station);
void cancel(const Station& station, auto& transfer) {
  auto lock = station.endpoint->lock();
  station.endpoint->cancel(transfer);
}
bool has_ended(const Station& station, const auto& transfer) {
  auto lock = station.endpoint->lock();
  return transfer.ended;
}

// Whether it is ready to send.
bool works(const fake::QueuePairView& pair);
// Those that work, of that port or of all.
std::vector<fake::QueuePairView> working_pairs(const std::string& port = "");
// Each as in "fake0:1>fake1:1".
std::set<std::string> working_paths();

// Collects sennit's log while it lives.
class Log {
 public:
  Log();
  ~Log();
  Log(const Log&) = delete;
  Log& operator=(const Log&) = delete;

  std::string all() const;
  std::string warnings() const;
};

// For what sennit says only once in a process. The body runs in a new one.
#define EXPECT_IN_NEW_PROCESS(body)               \
  GTEST_FLAG_SET(death_test_style, "threadsafe"); \
  EXPECT_EXIT(::sennit::net::test::run_and_exit(body), testing::ExitedWithCode(0), "")
[[noreturn]] void run_and_exit(const std::function<void()>& body);

// Anonymous pages, which a test may replace or protect.
class Pages {
 public:
  explicit Pages(size_t bytes);
  ~Pages();
  Pages(const Pages&) = delete;
  Pages& operator=(const Pages&) = delete;

  std::byte* data() const { return all.data(); }
  void protect(int protection) const;

  std::span<std::byte> all;
};

// Posts a receive into the caller's memory.
Tracked<Receive>& receive_into(Station& station, uint32_t id, std::span<std::byte> memory, Pinned* pinned = nullptr,
                               bool direct = false);
Tracked<Send>& send_from(Station& station, uint32_t id, std::span<const std::byte> memory, Pinned* pinned = nullptr,
                         bool direct = false);

// The fake's GPU memory, pinned at a station.
struct GpuBuffer {
  enum class By { kAddress, kDmaBuffer };

  GpuBuffer(const Station& station, size_t bytes, By way = By::kAddress);
  std::span<std::byte> first(size_t bytes) const { return {memory.data(), bytes}; }

  fake::GpuMemory memory;
  std::shared_ptr<Pinned> pinned;
};

}  // namespace sennit::net::test
