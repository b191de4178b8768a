// The registration cache. The fake reports any use of a registration whose pages a test has replaced.
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "net/verbs/mapping_watch.h"
#include "tests/support/effort.h"
#include "tests/verbs/rig.h"

namespace sennit::net::test {
namespace {

using testing::HasSubstr;

constexpr size_t kSize = 256 * kKiB;
constexpr int kReadWrite = PROT_READ | PROT_WRITE;

size_t regions_over(std::span<const std::byte> memory) {
  auto first = reinterpret_cast<uint64_t>(memory.data());
  return std::ranges::count_if(fake::regions(), [&](const fake::RegionView& region) {
    return region.address < first + memory.size() && first < region.address + region.bytes;
  });
}

// From a to b, by RDMA writes.
void carry(const Pair& pair, std::span<std::byte> from, std::span<std::byte> to) {
  uint32_t id = fresh_id();
  std::ranges::copy(pattern(from.size(), id), from.begin());
  uint64_t before = fake::counts().writes.bytes;
  auto& receive = receive_into(*pair.b, id, to);
  auto& send = send_from(*pair.a, id, from);
  ASSERT_TRUE(pair.b->succeeds(receive));
  ASSERT_TRUE(pair.a->succeeds(send));
  EXPECT_TRUE(std::ranges::equal(from, to));
  EXPECT_GE(fake::counts().writes.bytes - before, from.size());
}

void map_anew(std::span<std::byte> memory) {
  ASSERT_EQ(mmap(memory.data(), memory.size(), kReadWrite, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0),
            memory.data());
}

class Cache : public testing::Test {
 protected:
  void SetUp() override {
    if (!verbs::can_watch_mappings()) GTEST_SKIP() << "userfaultfd is not available";
    ASSERT_TRUE(exchanges(pair, 8));
    carry(pair, from.all, to.all);
  }

  // How many registrations a transfer between the two buffers makes.
  uint64_t registrations_of_transfer(size_t offset = 0, size_t bytes = kSize) {
    uint64_t before = fake::counts().registrations;
    carry(pair, from.all.subspan(offset, bytes), to.all.subspan(offset, bytes));
    return fake::counts().registrations - before;
  }

  void expect_fresh_after(const std::function<void(std::span<std::byte>)>& replace) {
    for (int round = 0; round < (sennit::test::full_run() ? 500 : 30); ++round) {
      for (const Pages* pages : {&from, &to}) {
        fake::pages_replaced(pages->data(), kSize);
        replace(pages->all);
      }
      ASSERT_EQ(registrations_of_transfer(), 2U);
      ASSERT_EQ(registrations_of_transfer(), 0U);
    }
    EXPECT_EQ(regions_over(from.all) + regions_over(to.all), 2U);
  }

  Pages from{kSize};
  Pages to{kSize};
  // With one queue pair, no ring is registered later.
  Pair pair = pair_with({{"NCCL_IB_QPS_PER_CONNECTION", "1"}});
};

TEST_F(Cache, ABufferAndAnyPartOfItAreRegisteredOnce) {
  EXPECT_EQ(registrations_of_transfer(), 0U);
  EXPECT_EQ(registrations_of_transfer(12'345, 100'000), 0U);
  Pages(kSize).protect(PROT_NONE);
  pair.pause(2);
  EXPECT_EQ(registrations_of_transfer(), 0U);
}

TEST_F(Cache, UnmappingAndMappingAtTheSameAddress) {
  expect_fresh_after([](std::span<std::byte> memory) {
    ASSERT_EQ(munmap(memory.data(), memory.size()), 0);
    ASSERT_EQ(mmap(memory.data(), memory.size(), kReadWrite, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0),
              memory.data());
  });
}

TEST_F(Cache, MappingOverIt) { expect_fresh_after(map_anew); }

TEST_F(Cache, MappingOverOnePageOfIt) {
  expect_fresh_after([](std::span<std::byte> memory) { map_anew(memory.last(getpagesize())); });
}

TEST_F(Cache, MovingOtherPagesOntoIt) {
  expect_fresh_after([](std::span<std::byte> memory) {
    void* other = mmap(nullptr, kSize, kReadWrite, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    ASSERT_EQ(mremap(other, kSize, kSize, MREMAP_MAYMOVE | MREMAP_FIXED, memory.data()), memory.data());
  });
}

TEST_F(Cache, MovingItsPagesAway) {
  expect_fresh_after([](std::span<std::byte> memory) {
    Pages other(kSize);
    constexpr int kLeaveEmpty = MREMAP_MAYMOVE | MREMAP_FIXED | MREMAP_DONTUNMAP;
    ASSERT_EQ(mremap(memory.data(), kSize, kSize, kLeaveEmpty, other.data()), other.data());
  });
}

TEST_F(Cache, DiscardingItsPages) {
  expect_fresh_after([](std::span<std::byte> memory) { ASSERT_EQ(madvise(memory.data(), kSize, MADV_DONTNEED), 0); });
}

TEST_F(Cache, MoreChangesThanAreRemembered) {
  Pages other(kSize);
  carry(pair, from.all, other.all);
  auto first = pair.a->endpoint->lock();
  auto second = pair.b->endpoint->lock();
  fake::pages_replaced(to.data(), kSize);
  map_anew(to.all);
  for (int i = 0; i < 3000; ++i) ASSERT_EQ(madvise(other.data(), kSize, MADV_DONTNEED), 0);
  first.unlock();
  second.unlock();
  EXPECT_GE(registrations_of_transfer(), 1U);
}

TEST_F(Cache, UnmappedMemoryIsUnpinnedWithoutFurtherTraffic) {
  map_anew(from.all);
  map_anew(to.all);
  EXPECT_TRUE(comes_true([&] { return regions_over(from.all) + regions_over(to.all) == 0; }));
}

TEST_F(Cache, AFileThatIsTruncatedUnderItsMapping) {
  Descriptor file = Descriptor::from([] { return memfd_create("buffer", MFD_CLOEXEC); });
  ASSERT_EQ(ftruncate(file.get(), kSize), 0);
  ASSERT_EQ(mmap(to.data(), kSize, kReadWrite, MAP_SHARED | MAP_FIXED, file.get(), 0), to.data());
  for (int round = 0; round < 3; ++round) {
    fake::pages_replaced(to.data(), kSize);
    ASSERT_EQ(ftruncate(file.get(), 0), 0);
    ASSERT_EQ(ftruncate(file.get(), kSize), 0);
    ASSERT_EQ(registrations_of_transfer(), 1U);
  }
}

TEST_F(Cache, ReadOnlyMemoryCanBeSent) {
  Pages constant(kSize);
  std::ranges::copy(pattern(kSize, 1), constant.data());
  constant.protect(PROT_READ);
  auto& receive = pair.b->receive(1, kSize);
  ASSERT_TRUE(pair.a->succeeds(send_from(*pair.a, 1, constant.all)));
  EXPECT_TRUE(pair.b->gets(receive, kSize));
}

TEST_F(Cache, PinnedMemoryServesTransfersWithinItUntilItIsReleased) {
  Pages pages(2 * kSize);
  uint64_t before = fake::counts().registrations;
  std::shared_ptr<Pinned> first = pair.b->endpoint->pin({pages.data(), 2 * kSize});
  std::shared_ptr<Pinned> second = pair.b->endpoint->pin({pages.data(), 2 * kSize});
  carry(pair, from.all, pages.all.last(kSize));
  EXPECT_EQ(fake::counts().registrations - before, 1U);

  // NCCL may free a buffer once it has released one of its registrations.
  first.reset();
  fake::pages_replaced(pages.data(), 2 * kSize);
  map_anew(pages.all);
  carry(pair, from.all, pages.all.last(kSize));
  second.reset();
  map_anew(pages.all);
  EXPECT_TRUE(comes_true([&] { return regions_over(pages.all) == 0; }));
}

TEST_F(Cache, AForkedChildKeepsTheBuffersAndDisturbsNothing) {
  Pages lasting(kSize);
  std::shared_ptr<Pinned> pinned = pair.a->endpoint->pin({lasting.data(), kSize});
  pid_t child = fork();
  if (child == 0) {
    alarm(60);
    uint64_t before = fake::calls("dereg_mr");
    bool intact = std::ranges::equal(from.all, to.all);
    std::ranges::fill(to.all, std::byte{1});
    munmap(from.data(), kSize);
    pinned.reset();
    _exit(intact && fake::calls("dereg_mr") == before ? 0 : 1);
  }
  EXPECT_EQ(registrations_of_transfer(), 0U);
  int status = -1;
  ASSERT_EQ(waitpid(child, &status, 0), child);
  EXPECT_EQ(status, 0);
  EXPECT_EQ(registrations_of_transfer(), 0U);
  expect_fresh_after(map_anew);
}

// One thread's munmap frees an address for another's mmap before the kernel has reported it.
TEST_F(Cache, ThreadsThatTradeAddresses) {
  std::array<std::jthread, 3> threads;
  for (std::jthread& thread : threads) {
    thread = std::jthread([&] {
      for (int round = 0; round < (sennit::test::full_run() ? 2000 : 100); ++round) {
        Pages source(68 * kKiB);
        Pages target(68 * kKiB);
        carry(pair, source.all, target.all);
        for (const Pages* pages : {&source, &target}) fake::pages_replaced(pages->data(), pages->all.size());
      }
    });
  }
}

// For the calling thread and those that it starts, as Docker's default profile does for a container.
bool forbid_userfaultfd() {
  std::array<sock_filter, 4> rules = {{BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
                                       BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_userfaultfd, 0, 1),
                                       BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
                                       BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)}};
  sock_fprog program{rules.size(), rules.data()};
  return prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 && prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) == 0;
}

TEST(NoUserfaultfd, EachTransferRegistersItsOwnMemoryAndTheLogSaysSo) {
  std::jthread([] {
    if (!forbid_userfaultfd()) GTEST_SKIP() << "seccomp is not available";
    Log log;
    Pages from(kSize);
    Pages to(kSize);
    Pair pair = pair_with();
    ASSERT_TRUE(exchanges(pair, 8));
    for (int round = 0; round < 3; ++round) {
      carry(pair, from.all, to.all);
      EXPECT_EQ(regions_over(from.all) + regions_over(to.all), 0U);
    }
    EXPECT_THAT(log.all(), HasSubstr("userfaultfd is not available"));
  }).join();
}

}  // namespace
}  // namespace sennit::net::test
