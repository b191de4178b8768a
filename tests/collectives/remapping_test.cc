// The pages behind an address change between transfers. A transport that pins pages must not go on using the old ones.
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <span>

#include "tests/collectives/job.h"
#include "tests/collectives/values.h"

namespace sennit::test {
namespace {

// Large enough to be sent from where it lies, in several frames.
constexpr size_t kBytes = size_t{1280} << 10;
constexpr size_t kPage = size_t{64} << 10;  // a whole number of pages on any machine

using Pages = std::span<std::byte>;

Pages map_pages(size_t bytes, std::byte* at = nullptr) {
  int flags = MAP_PRIVATE | MAP_ANONYMOUS | (at != nullptr ? MAP_FIXED : 0);
  void* pages = mmap(at, bytes, PROT_READ | PROT_WRITE, flags, -1, 0);
  if (pages == MAP_FAILED) give_up("cannot map memory");
  return {static_cast<std::byte*>(pages), bytes};
}

class Remapping : public OverTransport {
 protected:
  // Rank 0 sends new contents each round. Before a round the sender's pages change, or the receiver's, or neither's.
  // Only one rank changes its pages at a time, since the other's thread could take an address that was just freed.
  static void expect_fresh_contents(const std::function<void(Pages)>& change) {
    run_job(ranks(2), [&](Rank& me) {
      Pages pages = map_pages(kBytes);
      uint64_t seed = 0;
      for (int changer : {-1, -1, 0, 1, -1, 1, 0}) {
        Bytes contents = random_bytes(++seed, kBytes);
        me.meet();
        if (me.rank == changer) change(pages);
        me.meet();
        if (me.rank == 0) {
          std::ranges::copy(contents, pages.begin());
          must(sennit_send(me.group, pages.data(), kBytes, SENNIT_UINT8, 1, 0, 0, nullptr));
        } else {
          must(sennit_receive(me.group, pages.data(), kBytes, SENNIT_UINT8, 0, 0, 0, nullptr));
          EXPECT_TRUE(std::ranges::equal(pages, contents)) << "after a change on rank " << changer;
        }
      }
      munmap(pages.data(), kBytes);
    });
  }
};
INSTANTIATE_OVER_TRANSPORTS(Remapping);

TEST_P(Remapping, UnmappedAndMappedAgain) {
  expect_fresh_contents([](Pages pages) {
    ASSERT_EQ(munmap(pages.data(), pages.size()), 0);
    map_pages(pages.size(), pages.data());
  });
}

TEST_P(Remapping, OnePageMappedOver) {
  expect_fresh_contents([](Pages pages) { map_pages(kPage, &pages[9 * kPage]); });
}

TEST_P(Remapping, OtherPagesMovedOntoIt) {
  expect_fresh_contents([](Pages pages) {
    void* other = map_pages(kBytes).data();
    ASSERT_EQ(mremap(other, kBytes, kBytes, MREMAP_MAYMOVE | MREMAP_FIXED, pages.data()), pages.data());
  });
}

TEST_P(Remapping, Discarded) {
  expect_fresh_contents([](Pages pages) { ASSERT_EQ(madvise(&pages[kPage], 3 * kPage, MADV_DONTNEED), 0); });
}

// Pages that are shared with a child are copied when written. The child must also have them, and keep its own contents.
TEST_P(Remapping, WrittenWhileAChildLives) {
  expect_fresh_contents([](Pages pages) {
    Bytes before(pages.begin(), pages.end());
    pid_t child = fork();
    if (child == 0) {
      raise(SIGSTOP);
      _exit(std::ranges::equal(pages, before) ? 0 : 1);
    }
    int status = -1;
    ASSERT_TRUE(child > 0 && waitpid(child, &status, WUNTRACED) == child);
    std::ranges::fill(pages, std::byte{7});
    kill(child, SIGCONT);
    ASSERT_EQ(waitpid(child, &status, 0), child);
    EXPECT_EQ(status, 0) << "the child lost its copy";
  });
}

}  // namespace
}  // namespace sennit::test
