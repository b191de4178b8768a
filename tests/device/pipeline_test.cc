// Blocks overlap, priorities hold, and memory is bounded.

#include <algorithm>
#include <atomic>

#include "collectives/c_api.h"
#include "collectives/device/access.h"
#include "collectives/device/arena.h"
#include "collectives/device/routes.h"
#include "collectives/plan.h"
#include "tests/device/rig.h"
#include "tests/support/effort.h"

namespace sennit::test {
namespace {

constexpr uint64_t kPinnedBytes = 64 * kMiB;
constexpr uint64_t kScratchBytes = 34 * kMiB;  // with the kernels' own

// Rank 0 only copies down and rank 1 only up, so what the counters show is each one's own.
TEST(DevicePipeline, CopiesOverlapTheNetworkBlockByBlock) {
  static constexpr uint64_t kBytes = 24 * kMiB;
  run_on_gpus({.size = 2, .settings = {{"SENNIT_TRANSPORT", "tcp"}}}, [](GpuRank& rank) {
    Numbers numbers(rank, kBytes / sizeof(int32_t), rank.rank);
    sennit_request* request = nullptr;
    if (rank.rank == 1) fake_cuda::block_call("cuMemcpyHtoDAsync");
    rank.on_stream();
    must(sennit_broadcast(rank.group, numbers.data(), numbers.data(), numbers.size(), SENNIT_INT32, 0, 0, &request));
    if (rank.rank == 1) {
      EXPECT_TRUE(eventually([] { return fake_cuda::blocked_calls() > 0; }));
      EXPECT_TRUE(eventually([] { return fake_cuda::counts().bytes_to_host >= 4 * kMiB; }));
      EXPECT_TRUE(stays_open(request));
      EXPECT_LT(fake_cuda::counts().bytes_to_host, kBytes);
      fake_cuda::unblock_call("cuMemcpyHtoDAsync");
    }
    must(sennit_wait(request));
    EXPECT_TRUE(numbers.are(0, 1));
  });
}

TEST(DevicePipeline, AnUrgentOperationOvertakesOneInFlight) {
  run_on_gpus({.size = 2, .settings = {{"SENNIT_TRANSPORT", "tcp"}}}, [](GpuRank& rank) {
    rank.warm_up();
    Numbers bulk(rank, 12 * kMiB, rank.rank);
    Numbers urgent(rank, 200'000, rank.rank);
    if (rank.rank == 0) fake_cuda::block_call("cuLaunchKernel");
    rank.meet();
    sennit_request* slow = bulk.start_sum(rank.stream());
    EXPECT_TRUE(eventually([] { return fake_cuda::blocked_calls() == 2; }));
    sennit_request* fast = urgent.start_sum(rank.stream(), 1);
    // Notices tell the order of the ends, however late this thread runs.
    struct Ends {
      std::atomic<int> count = 0;
      std::atomic<int> urgent_was = 0;
    } ends;
    must(sennit_internal_detach(
        slow, -1, [](void* to, int, const char*, int) { ++static_cast<Ends*>(to)->count; }, &ends));
    must(sennit_internal_detach(
        fast, -1,
        [](void* to, int, const char*, int) { static_cast<Ends*>(to)->urgent_was = ++static_cast<Ends*>(to)->count; },
        &ends));
    rank.meet();
    if (rank.rank == 0) fake_cuda::unblock_call("cuLaunchKernel");
    if (!eventually([&] { return ends.count == 2; })) give_up("the operations hang");
    EXPECT_EQ(ends.urgent_was, 1);
    EXPECT_TRUE(urgent.are_summed());
    EXPECT_TRUE(bulk.are_summed());
  });
}

TEST(DevicePipeline, MemoryIsAllocatedOnceWhateverTheMessage) {
  run_on_gpus({.size = 2}, [](GpuRank& rank) {
    Numbers numbers(rank, (full_run() ? 64 : 17) * kMiB, rank.rank);
    rank.warm_up();
    uint64_t allocations = fake_cuda::counts().allocations;
    uint64_t loads = fake_cuda::counts().loads;
    rank.on_stream();
    must(rank.rank == 0 ? sennit_send(rank.group, numbers.data(), numbers.size(), SENNIT_INT32, 1, 0, 0, nullptr)
                        : sennit_receive(rank.group, numbers.data(), numbers.size(), SENNIT_INT32, 0, 0, 0, nullptr));
    EXPECT_TRUE(numbers.are(0, 1));
    EXPECT_EQ(fake_cuda::counts().allocations, allocations);
    EXPECT_EQ(fake_cuda::counts().loads, loads);
    EXPECT_LE(fake_cuda::pinned_bytes(), 2 * (kPinnedBytes + kMiB));
    EXPECT_LE(fake_cuda::device_bytes(), 2 * (kScratchBytes + numbers.size() * sizeof(int32_t)));
    rank.meet();
  });
}

TEST(DevicePipeline, NoMixOfPrioritiesAndStreamsDeadlocks) {
  run_on_gpus({.size = 3, .settings = {{"SENNIT_BLOCK_SIZE", "1K"}}}, [](GpuRank& rank) {
    rank.warm_up();
    size_t operations = full_run() ? 60 : 12;
    std::vector<Numbers> buffers;
    std::vector<cuda::OwnedStream> streams;
    std::vector<sennit_request*> requests;
    for (size_t i = 0; i < operations; ++i) buffers.emplace_back(rank, 1 + mix(3, i) % 30'000, rank.rank);
    for (size_t i = 0; i < operations; ++i) {
      void* stream = streams.emplace_back(cuda::make_stream(rank.context)).get();
      fake_cuda::hold(stream);
      requests.push_back(buffers[i].start_sum(stream, static_cast<int>(mix(rank.rank, i) % 5)));
    }
    for (size_t i = 1; i < operations; ++i) std::swap(streams[i], streams[mix(9 + rank.rank, i) % (i + 1)]);
    for (const cuda::OwnedStream& stream : streams) fake_cuda::release(stream.get());
    for (sennit_request* request : requests) must(sennit_wait(request));
    for (const Numbers& each : buffers) EXPECT_TRUE(each.are_summed());
  });
}

// As for CollNet, there is no gate, so blocks hold their memory until the peer comes. Each rank starts its groups in
// another order, and the first ones take all the memory.
TEST(DevicePipeline, GroupsThatHoldAllTheMemoryGetMoreRatherThanDeadlock) {
  run_on_gpus({.size = 2, .settings = {{"SENNIT_BLOCK_SIZE", "2M"}, {"SENNIT_ALGORITHM", "direct"}}},
              [](GpuRank& rank) {
                constexpr size_t kGroups = 18;
                std::vector<std::unique_ptr<Group>> groups;
                std::vector<Numbers> buffers;
                for (size_t i = 0; i < kGroups; ++i) {
                  groups.push_back(rank.group->member->split(0, 0));
                  groups.back()->use_gpu(rank.context);
                  buffers.emplace_back(rank, kMiB, rank.rank);
                }
                rank.meet();
                uint64_t pinned = fake_cuda::pinned_bytes();
                rank.meet();
                std::vector<Operation*> operations;
                for (size_t turn = 0; turn < kGroups; ++turn) {
                  size_t i = rank.rank == 0 ? turn : kGroups - 1 - turn;
                  Call call;
                  call.shape.collective = Collective::kAllReduce;
                  call.shape.type = DataType::kInt32;
                  call.shape.count = kMiB;
                  call.shape.on_device = true;
                  call.input = call.output = buffers[i].data();
                  call.device = std::make_shared<device::Access>();
                  operations.push_back(groups[i]->post(call));
                }
                for (Operation* operation : operations) group_of(*operation).wait(operation);
                for (const Numbers& each : buffers) EXPECT_TRUE(each.are_summed());
                EXPECT_GT(fake_cuda::pinned_bytes(), pinned);
                rank.meet();
              });
}

// The planner's promise that lets one spare arena serve any block.
TEST(DevicePipeline, NoBlockNeedsMoreThanASpareArena) {
  using enum Collective;
  Schedule schedule;
  std::vector<device::Route> routes;
  for (int ranks : {2, 3, 8, 27, 200}) {
    for (int choice = 0; choice <= static_cast<int>(AlgorithmChoice::kTwoLevel); ++choice) {
      Cluster cluster;
      for (int rank = 0; rank < ranks; ++rank) cluster.members.push_back({.host_id = static_cast<uint64_t>(rank / 4)});
      cluster.algorithm = static_cast<AlgorithmChoice>(choice);
      cluster.block_size = ranks % 2 == 0 ? 0 : 16 * kMiB;
      prepare(cluster);
      for (Collective collective : {kAllReduce, kReduceScatter, kAllGather, kBroadcast, kReduce, kGather, kAllToAll}) {
        Shape shape;
        shape.collective = collective;
        shape.type = DataType::kFloat32;
        shape.on_device = true;
        shape.count = 64 * kMiB;
        Plan plan = plan_call(cluster, shape);
        for (int rank : {0, ranks / 2, ranks - 1}) {
          build_schedule(cluster, shape, plan, rank, 0, schedule);
          uint64_t staged = device::plan_routes(
              schedule, [](const Step&) { return false; }, routes);
          EXPECT_LE(device::Arena::units_for(schedule.scratch_bytes, staged), 8 * kMiB)
              << name_of(collective) << " on " << ranks << " ranks: " << describe(plan);
        }
      }
    }
  }
}

}  // namespace
}  // namespace sennit::test
