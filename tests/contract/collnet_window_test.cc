// All-gather and reduce-scatter. Picture a vector in which each member owns one block. A call covers a window of it,
// and a member's share is the overlap of the window with its block.

#include <algorithm>
#include <list>

#include "tests/contract/rig/member.h"
#include "tests/contract/rig/suites.h"

namespace contract {
namespace {

constexpr int kMembers = 4;

// In elements: inside a block, across a border, exactly one block, across several, and the whole.
std::vector<Window> windows_of(size_t block, size_t element_bytes) {
  std::vector<Window> windows;
  for (auto [offset, length] : {std::pair<size_t, size_t>{0, 1},
                                {block + 3, block / 2},
                                {block - 1, 2},
                                {2 * block, block},
                                {block / 3, 2 * block + 5},
                                {kMembers * block - 1, 1},
                                {0, kMembers * block}}) {
    windows.push_back({block * element_bytes, offset * element_bytes, length * element_bytes});
  }
  return windows;
}

// The memory of one call. An empty share points at an address that faults.
class WindowCall {
 public:
  WindowCall(const Member& member, const Window& covered)
      : window(covered),
        share_offset(std::max(window.offset, member.index() * window.block_bytes)),
        whole(member, window.bytes),
        share(
            std::max(share_offset, std::min(window.offset + window.bytes, (member.index() + 1) * window.block_bytes)) -
            share_offset) {
    scrub(whole.all());
    scrub(share.all());
    if (share.all().empty()) share.unmap();
  }

  std::string name() const {
    return " of window " + std::to_string(window.offset) + "+" + std::to_string(window.bytes);
  }

  Window window;
  size_t share_offset;
  RegisteredBuffer whole;
  Buffer share;
  std::optional<Request> request;
};

// All windows are in flight together.
void expect_all_gathers(const Member& member, size_t block_bytes) {
  std::list<WindowCall> calls;
  for (const Window& window : windows_of(block_bytes, 1)) {
    WindowCall& call = calls.emplace_back(member, window);
    noise().fill(call.share.all(), call.share_offset);
    void* request = kStalePointer;
    check("iallgather", member.owner->coll().iallgather(member.pointer, call.share.data(), call.whole.data(), window,
                                                        call.whole.region(), &request));
    call.request = member.taken("iallgather", request);
  }
  for (WindowCall& call : calls) {
    call.request->wait();
    noise().expect(call.whole.all(), call.window.offset, "the result" + call.name());
    noise().expect(call.share.all(), call.share_offset, "the input" + call.name());
  }
}

void expect_reduce_scatters(const Member& member, size_t block_count, Type type, Op op) {
  Reference values = member.reference(type, op);
  std::list<WindowCall> calls;
  for (const Window& window : windows_of(block_count, size_of(type))) {
    WindowCall& call = calls.emplace_back(member, window);
    values.input.fill(call.whole.all(), window.offset);
    void* request = kStalePointer;
    check("ireducescatter", member.owner->coll().ireducescatter(member.pointer, call.whole.data(), call.share.data(),
                                                                window, type, op, call.whole.region(), &request));
    call.request = member.taken("ireducescatter", request);
  }
  for (WindowCall& call : calls) {
    call.request->wait();
    values.result.expect(call.share.all(), call.share_offset, "the result" + call.name());
    values.input.expect(call.whole.all(), call.window.offset, "the input" + call.name());
  }
}

TEST_P(CollNetWindows, Case39_AllGatherFillsAnyWindow) {
  run(ranks(kMembers), [](Rank& rank) {
    Communicator communicator(version());
    Member member(communicator, rank);
    for (size_t block_bytes : {7, 4099, scaled(700001, 200001)}) expect_all_gathers(member, block_bytes);
  });
}

TEST_P(CollNetWindows, Case39_ReduceScatterReducesAnyWindow) {
  run(ranks(kMembers), [](Rank& rank) {
    Communicator communicator(version());
    Member member(communicator, rank);
    for (size_t block_count : {7, 4099, scaled(100003, 20011)}) {
      expect_reduce_scatters(member, block_count, kF32, kSum);
      expect_reduce_scatters(member, block_count, kF16, kMax);
      expect_reduce_scatters(member, block_count, kU64, kProd);
      expect_reduce_scatters(member, block_count, kI8, kMin);
    }
  });
}

}  // namespace
}  // namespace contract
