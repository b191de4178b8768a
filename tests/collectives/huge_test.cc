// Lengths that do not fit in 31 or 32 bits.
#include <algorithm>
#include <fstream>

#include "tests/collectives/job.h"
#include "tests/collectives/values.h"
#include "tests/support/effort.h"

namespace sennit::test {
namespace {

constexpr uint64_t kGiB = uint64_t{1} << 30;
constexpr uint64_t kOnes = 0x0101010101010101;

uint64_t available_memory() {
  std::ifstream meminfo("/proc/meminfo");
  uint64_t kibibytes = 0;
  for (std::string name; meminfo >> name >> kibibytes && name != "MemAvailable:";) meminfo.ignore(16, '\n');
  uint64_t container_limit = 0;
  if (!(std::ifstream("/sys/fs/cgroup/memory.max") >> container_limit)) return kibibytes * 1024;
  return std::min(kibibytes * 1024, container_limit);
}

// Every byte is below 64, so sums of a few carry nothing into the next.
uint64_t word_at(uint64_t index) { return mix(0, index) & (63 * kOnes); }

class Huge : public OverTransport {
 protected:
  // Both ranks get `bytes` of word_at, with their rank added to each byte.
  static void with_buffers(uint64_t bytes, const std::function<void(Rank&, std::vector<uint64_t>&)>& body) {
    if (!full_run()) GTEST_SKIP() << "buffers of several GiB are for make test-full";
    if (available_memory() < 2 * bytes + kGiB) GTEST_SKIP() << "too little free memory for two buffers of several GiB";
    run_job(ranks(2), [&](Rank& me) {
      std::vector<uint64_t> words(bytes / sizeof(uint64_t));
      for (uint64_t i = 0; i < words.size(); ++i) words[i] = word_at(i) + me.rank * kOnes;
      body(me, words);
    });
  }

  static void expect_sums(const std::vector<uint64_t>& words) {
    for (uint64_t i = 0; i < words.size(); ++i) ASSERT_EQ(words[i], 2 * word_at(i) + kOnes) << "word " << i;
  }
};
INSTANTIATE_OVER_TRANSPORTS(Huge);

TEST_P(Huge, AllReducePastTwoGiB) {
  with_buffers(2 * kGiB + 4104, [](Rank& me, std::vector<uint64_t>& words) {
    must(sennit_all_reduce(me.group, words.data(), words.data(), words.size(), SENNIT_UINT64, SENNIT_SUM, 0, nullptr));
    expect_sums(words);
  });
}

TEST_P(Huge, AllReduceAndSendPastFourGiB) {
  constexpr uint64_t kBytes = 4 * kGiB + 4104;
  with_buffers(kBytes, [](Rank& me, std::vector<uint64_t>& words) {
    must(sennit_all_reduce(me.group, words.data(), words.data(), kBytes, SENNIT_UINT8, SENNIT_SUM, 0, nullptr));
    expect_sums(words);
    if (me.rank == 0) return must(sennit_send(me.group, words.data(), kBytes, SENNIT_UINT8, 1, 0, 0, nullptr));
    std::fill(words.begin(), words.end(), 0);
    must(sennit_receive(me.group, words.data(), kBytes, SENNIT_UINT8, 0, 0, 0, nullptr));
    expect_sums(words);
  });
}

}  // namespace
}  // namespace sennit::test
