// Under the LL and LL128 protocols the GPU does not wait for `test`: it polls flags inside the receive buffer, and
// reads a line's data as soon as it sees the line's flag. A thread stands in for the GPU.

#include "tests/contract/rig/connection.h"
#include "tests/contract/rig/suites.h"

namespace contract {
namespace {

struct Protocol {
  size_t line_words;  // of 4 bytes, the flag included
  size_t message_bytes;
};
constexpr Protocol kLl = {2, 64 * kKiB};
constexpr Protocol kLl128 = {32, 600 * kKiB};

// Each word holds the number of its message, and the last of a line serves as the flag.
// The reads race with the plugin's writes by design, so they are hidden from ThreadSanitizer.
[[gnu::noinline]] __attribute__((no_sanitize("thread"))) bool flag_is_early(const uint32_t* line, size_t words,
                                                                            uint32_t number) {
  if (__atomic_load_n(&line[words - 1], __ATOMIC_ACQUIRE) != number) return false;
  for (size_t word = words - 1; word-- > 0;) {
    if (__atomic_load_n(&line[word], __ATOMIC_RELAXED) != number) return true;
  }
  return false;
}

[[gnu::noinline]] __attribute__((no_sanitize("thread"))) uint32_t peek(const uint32_t* word) {
  return __atomic_load_n(word, __ATOMIC_ACQUIRE);
}

// Sweeps against the direction of a copy, so that each sweep crosses the place where the plugin is writing.
size_t watch_until_complete(std::span<const uint32_t> words, const Protocol& protocol, uint32_t number) {
  size_t faults = 0;
  eventually("all flags", [&] {
    bool complete = true;
    for (size_t end = words.size(); end > 0; end -= protocol.line_words) {
      uint32_t flag = peek(&words[end - 1]);
      bool scratch = flag != number && flag != number - 1;
      faults += scratch || flag_is_early(&words[end - protocol.line_words], protocol.line_words, number) ? 1 : 0;
      complete = complete && flag == number;
    }
    return complete;
  });
  return faults;
}

void pass_flagged_messages(const Connection& connection, const Protocol& protocol, uint32_t messages, bool marked) {
  RegisteredBuffer buffer(connection, protocol.message_bytes);
  std::span words(reinterpret_cast<uint32_t*>(buffer.data()), protocol.message_bytes / sizeof(uint32_t));
  for (uint32_t number = 1; number <= messages; ++number) {
    std::jthread watcher;
    if (connection.sends()) {
      std::fill(words.begin(), words.end(), number);
    } else {
      watcher = std::jthread([&] { EXPECT_EQ(watch_until_complete(words, protocol, number), 0U) << number; });
    }
    Request request = marked ? connection.post_marked(buffer.all(), buffer) : connection.post(buffer.all(), buffer);
    EXPECT_EQ(request.wait(), protocol.message_bytes);
  }
}

// From v9 NCCL marks such receives, unless the user has switched that off.
TEST_P(Net, Case20_NoFlagIsVisibleBeforeItsData) {
  for (bool marked : {false, true}) {
    if (marked && version() < 9) continue;
    run(marked || version() < 9 ? ranks(2) : ranks(2).with("NCCL_NET_OPTIONAL_RECV_COMPLETION=0"), [&](Rank& rank) {
      Communicator communicator(version());
      Connection connection(communicator, rank);
      for (const Protocol& protocol : {kLl, kLl128}) {
        pass_flagged_messages(connection, protocol, heavy() ? 500 : scaled(30, 5), marked);
      }
    });
  }
}

}  // namespace
}  // namespace contract
