// GPUDirect, over a libibverbs whose writes stay invisible to the GPU until they are flushed.

#include <algorithm>

#include "tests/device/rig.h"
#include "tests/fake_verbs/control.h"

namespace sennit::test {
namespace {

class GpuDirect : public testing::Test {
 protected:
  void SetUp() override { fake_verbs::reset(fake_verbs::roce_devices(1), {.gpu_needs_flush = true}); }
  void TearDown() override { EXPECT_EQ(fake_verbs::leaks(), ""); }

  static JobSpec over_verbs(std::string_view hosts, Variables settings = {}) {
    settings["NCCL_IB_DISABLE"] = "0";
    return on_hosts({.size = static_cast<int>(hosts.size()), .settings = std::move(settings)}, hosts);
  }

  static uint64_t staged_bytes() { return fake_cuda::counts().bytes_to_host + fake_cuda::counts().bytes_to_device; }

  static void try_collectives(GpuRank& rank) {
    uint64_t seed = 0;
    for (Kind kind : kAllKinds) {
      ++seed;
      uint64_t count = seed % 3 == 1 ? 90'001 : 10 * seed;
      run_on_device(rank,
                    {.kind = kind, .count = count, .in_place = seed % 2 == 0, .misalignment = seed % 5, .seed = seed});
    }
  }
};

TEST_F(GpuDirect, NothingIsStaged) {
  for (const char* algorithm : {"auto", "ring"}) {
    run_on_gpus(over_verbs("abc", {{"SENNIT_ALGORITHM", algorithm}}), try_collectives);
    EXPECT_EQ(staged_bytes(), 0U);
    EXPECT_GT(fake_cuda::counts().launches, 0U);
    EXPECT_GT(fake_cuda::calls("cuPointerSetAttribute"), 0U);
    EXPECT_GT(fake_verbs::counts().reads.requests, 0U);
  }
}

TEST_F(GpuDirect, AGpuThatOrdersWritesItselfGetsNoFlush) {
  fake_verbs::set_options({.gpu_needs_flush = false});
  run_on_gpus(over_verbs("ab"), try_collectives, {.orders_rdma_writes = true});
  EXPECT_EQ(staged_bytes(), 0U);
  EXPECT_EQ(fake_verbs::counts().reads.requests, 0U);
}

TEST_F(GpuDirect, PeersOnOneHostOrWithoutItAreStagedBesideTheOthers) {
  JobSpec spec = over_verbs("aabcd");
  spec.settings_of_rank[4]["NCCL_IB_DISABLE"] = "1";
  run_on_gpus(spec, try_collectives);
  EXPECT_GT(staged_bytes(), 0U);
  EXPECT_GT(fake_verbs::counts().reads.requests, 0U);
}

TEST_F(GpuDirect, NcclsSettingTurnsItOff) {
  for (const char* level : {"0", "LOC"}) {
    run_on_gpus(over_verbs("ab", {{"NCCL_NET_GDR_LEVEL", level}}), [](GpuRank& rank) {
      run_on_device(rank, {.count = 90'001});
      EXPECT_TRUE(std::ranges::none_of(fake_verbs::regions(), &fake_verbs::RegionView::on_gpu));
    });
    EXPECT_GT(staged_bytes(), 0U);
  }
}

TEST_F(GpuDirect, MemoryThatCannotBeRegisteredIsStagedByItsRankAlone) {
  run_on_gpus(over_verbs("ab"), [](GpuRank& rank) {
    rank.warm_up();
    Numbers numbers(rank, 90'001, rank.rank);
    if (rank.rank == 0) fake_verbs::fail_call("reg_dmabuf_mr", ENOMEM);
    rank.meet();
    must(numbers.sum(rank.stream(), nullptr));
    EXPECT_TRUE(numbers.are_summed());
  });
  EXPECT_GT(staged_bytes(), 0U);
  run_on_gpus(over_verbs("ab"), try_collectives, {.mapped_by_hand = true});
  EXPECT_GT(staged_bytes(), 0U);
}

TEST_F(GpuDirect, AnAllocationIsRegisteredOnceAndAnotherAtItsAddressAnew) {
  run_on_gpus(over_verbs("ab"),
              [](GpuRank& rank) {
                rank.warm_up();
                for (int round = 0; round < 4; ++round) {
                  uint64_t before = fake_verbs::calls("reg_dmabuf_mr");
                  rank.meet();
                  Numbers numbers(rank, 90'001, 0);
                  for (int call = 0; call < 3; ++call) {
                    numbers.set(rank.rank);
                    must(numbers.sum(rank.stream(), nullptr));
                    EXPECT_TRUE(numbers.are_summed());
                  }
                  rank.meet();
                  EXPECT_EQ(fake_verbs::calls("reg_dmabuf_mr"), before + 2);
                  // Each rank has two arenas and this buffer.
                  EXPECT_EQ(std::ranges::count(fake_verbs::regions(), true, &fake_verbs::RegionView::on_gpu), 6);
                  rank.meet();
                }
              },
              {.reuses_addresses = true});
  EXPECT_EQ(staged_bytes(), 0U);
}

TEST_F(GpuDirect, AfterAnAbortNoWriteLands) {
  fake_verbs::set_options({});
  run_on_gpus(over_verbs("ab"), [](GpuRank& rank) {
    rank.warm_up();
    Numbers numbers(rank, 4 * kMiB, rank.rank);
    uint64_t before = fake_verbs::counts().writes.requests + fake_verbs::counts().writes_with_immediate.requests;
    sennit_request* request = numbers.start_sum(rank.stream());
    EXPECT_TRUE(eventually([&] {
      return fake_verbs::counts().writes.requests + fake_verbs::counts().writes_with_immediate.requests > before + 10;
    }));
    must(sennit_group_abort(rank.group, "enough"));
    sennit_wait(request);
    numbers.set(-5);
    rank.meet();
    EXPECT_TRUE(numbers.are(-5, 1));
  });
}

}  // namespace
}  // namespace sennit::test
