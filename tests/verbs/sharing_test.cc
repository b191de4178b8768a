// Verbs rails beside a higher job, which is played by hand.
#include <cstdlib>

#include "net/secrecy.h"
#include "net/sharing/arbiter.h"
#include "tests/support/environment.h"
#include "tests/support/temporary_folder.h"
#include "tests/verbs/rig.h"

namespace sennit::net::test {
namespace {

// It claims every NIC all the time, and says that it fills them. Its made-up container keeps it from real jobs.
class HigherJob {
 public:
  explicit HigherJob(const std::string& directory)
      : arbiter_({"higher", {.directory = directory, .job = "", .weight = 1000}, 0, random_word()}),
        slot_(*arbiter_.take_slot({.key = 2 | sharing::Uplink::kVirtual})),
        thread_([this](const std::stop_token& stop) {
          for (; !stop.stop_requested(); std::this_thread::sleep_for(std::chrono::milliseconds(1))) {
            slot_.claimed_until = Clock::now() + sharing::Slot::kLease;
            slot_.sent += 10 * kMiB;
          }
        }) {}

 private:
  sharing::Arbiter arbiter_;
  sharing::Slot& slot_;
  std::jthread thread_;
};

// Its card keeps the real machine, so that it is still reached over loopback.
std::shared_ptr<Endpoint> as_if_on_another_host(const std::string& devices, const std::string& directory) {
  sennit::test::ScopedEnvironment job({{"SENNIT_ARBITER_DIR", directory}, {"SENNIT_JOB", text("lower {}", getpid())}});
  std::shared_ptr<Endpoint> endpoint = endpoint_on(devices);
  auto lock = endpoint->lock();
  ++const_cast<Host&>(endpoint->host()).machine_id;
  return endpoint;
}

// Alone, a mebibyte takes two writes.
bool comes_to_yield(const Pair& pair) {
  return comes_true([&] {
    uint64_t before = fake::counts().writes.requests;
    return !exchanges(pair, kMiB) || fake::counts().writes.requests - before > 8;
  });
}

TEST(Sharing, AYieldingJobLosesNothingOfAnySizeOrMemoryNorWhenAPortFails) {
  fake::reset(fake::roce_devices(4));
  sennit::test::TemporaryFolder folder;
  Pair pair(as_if_on_another_host("fake0,fake1", folder / ""), as_if_on_another_host("fake2,fake3", folder / ""));
  ASSERT_TRUE(comes_to_use_rdma(pair));
  HigherJob higher(folder / "");
  ASSERT_TRUE(comes_to_yield(pair));
  for (size_t size : {size_t{0}, size_t{8}, 20 * kKiB, 64 * kKiB, 64 * kKiB + 1, 3 * kMiB + 5}) {
    EXPECT_TRUE(exchanges(pair, size)) << size;
  }

  GpuBuffer from(*pair.a, 4 * kMiB);
  GpuBuffer to(*pair.b, 4 * kMiB);
  uint32_t id = fresh_id();
  from.memory.fill(0, pattern(4 * kMiB, id));
  fake::hold();
  uint64_t before = fake::counts().writes.bytes;
  auto& send = send_from(*pair.a, id, from.first(4 * kMiB), from.pinned.get(), true);
  auto& receive = receive_into(*pair.b, id, to.first(4 * kMiB), to.pinned.get(), true);
  EXPECT_TRUE(comes_true([&] {
    fake::let_through(1);
    return fake::counts().writes.bytes > before;
  }));
  fake::take_down("fake0:1");
  fake::release();
  EXPECT_TRUE(pair.b->succeeds(receive));
  EXPECT_TRUE(pair.a->succeeds(send));
  EXPECT_TRUE(to.memory.read(0, 4 * kMiB) == pattern(4 * kMiB, id));
  EXPECT_TRUE(exchanges(pair, kMiB));
}

}  // namespace
}  // namespace sennit::net::test
