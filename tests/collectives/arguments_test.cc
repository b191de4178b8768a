// A bad argument starts nothing, says what is wrong and leaves the group working.
#include <dlfcn.h>

#include <cmath>
#include <limits>
#include <thread>

#include "tests/collectives/job.h"
#include "tests/collectives/trial.h"

namespace sennit::test {
namespace {

#define EXPECT_REFUSED(call, ...) EXPECT_TRUE(fails_with(call, SENNIT_INVALID_ARGUMENT, {__VA_ARGS__}))

constexpr uint64_t kHuge = std::numeric_limits<uint64_t>::max();
constexpr sennit_type kInt = SENNIT_INT32;

// Only rank 0 makes the bad calls, so one that counted as a collective would put the ranks out of step.
void refusals_then_work(const std::function<void(sennit_group*, int32_t*, int32_t*)>& bad_calls) {
  run_job({}, [&](Rank& me) {
    std::array<int32_t, 16> input{}, output{};
    if (me.rank == 0) bad_calls(me.group, input.data(), output.data());
    run_case(me.group, {.count = 1009});
  });
}

TEST(Arguments, NullHandles) {
  sennit_group* group = nullptr;
  sennit_held* held = nullptr;
  auto* request = reinterpret_cast<sennit_request*>(&group);
  sennit_op op = 0;
  int done = 0;
  uint64_t number = 0;
  EXPECT_REFUSED(sennit_barrier(nullptr, 0, &request), "group", "NULL");
  EXPECT_EQ(request, nullptr);
  EXPECT_REFUSED(sennit_all_gather_v(nullptr, &done, &done, &number, kInt, 0, nullptr), "group");
  EXPECT_REFUSED(sennit_all_reduce_held(nullptr, &done, &done, 1, kInt, SENNIT_SUM, 0, 0, &held, nullptr), "group");
  EXPECT_REFUSED(sennit_group_split(nullptr, 0, 0, &group), "parent");
  EXPECT_REFUSED(sennit_group_set_timeout(nullptr, 1), "group");
  EXPECT_REFUSED(sennit_group_abort(nullptr, ""), "group");
  EXPECT_REFUSED(sennit_op_create_premul_sum(nullptr, &done, kInt, &op), "group");
  EXPECT_REFUSED(sennit_op_destroy(nullptr, op), "group");
  EXPECT_REFUSED(sennit_wait(nullptr), "request");
  EXPECT_REFUSED(sennit_test(nullptr, &done), "request");
  EXPECT_REFUSED(sennit_held_part(nullptr, 0, &number, &number), "held");
  EXPECT_REFUSED(sennit_held_release(nullptr, 0, 0, nullptr), "held");
  EXPECT_EQ(sennit_held_blocks(nullptr), 0);
  EXPECT_EQ(sennit_group_rank(nullptr), -1);
  EXPECT_EQ(sennit_group_size(nullptr), -1);
  sennit_group_destroy(nullptr);
}

TEST(Arguments, OfTheStart) {
  sennit_group* group = nullptr;
  EXPECT_REFUSED(sennit_init_from_environment(nullptr), "group");
  EXPECT_REFUSED(sennit_init(0, 0, "127.0.0.1:1", &group), "size");
  EXPECT_REFUSED(sennit_init(2, 2, "127.0.0.1:1", &group), "rank 2");
  EXPECT_REFUSED(sennit_init(-1, 2, "127.0.0.1:1", &group), "rank -1");
  EXPECT_REFUSED(sennit_init(0, 2, nullptr, &group), "rendezvous");
  EXPECT_REFUSED(sennit_init(0, 2, "127.0.0.1:port", &group), "127.0.0.1:port");
  EXPECT_REFUSED(sennit_init_with_exchange(0, 1, nullptr, nullptr, &group), "exchange");
  EXPECT_EQ(group, nullptr);
}

TEST(Arguments, TypesReductionsAndRanks) {
  refusals_then_work([](sennit_group* group, int32_t* in, int32_t* out) {
    for (int bad : {-1, 12, 256 + SENNIT_INT32}) {
      EXPECT_REFUSED(sennit_all_gather(group, in, out, 1, bad, 0, nullptr), "type " + std::to_string(bad));
    }
    for (int bad : {-1, 8, 256}) {
      EXPECT_REFUSED(sennit_all_reduce(group, in, out, 1, kInt, bad, 0, nullptr), "op " + std::to_string(bad));
    }
    for (int bad : {-1, 2}) {
      std::string number = std::to_string(bad);
      EXPECT_REFUSED(sennit_broadcast(group, in, out, 1, kInt, bad, 0, nullptr), number);
      EXPECT_REFUSED(sennit_reduce(group, in, out, 1, kInt, SENNIT_SUM, bad, 0, nullptr), number);
      EXPECT_REFUSED(sennit_gather(group, in, out, 1, kInt, bad, 0, nullptr), number);
      EXPECT_REFUSED(sennit_scatter(group, in, out, 1, kInt, bad, 0, nullptr), number);
      EXPECT_REFUSED(sennit_send(group, in, 1, kInt, bad, 0, 0, nullptr), number);
      EXPECT_REFUSED(sennit_receive(group, out, 1, kInt, bad, 0, 0, nullptr), number);
    }
  });
}

TEST(Arguments, NullBuffersAndArrays) {
  refusals_then_work([](sennit_group* group, int32_t* in, int32_t* out) {
    const uint64_t ones[] = {1, 1};
    EXPECT_REFUSED(sennit_all_reduce(group, nullptr, out, 1, kInt, SENNIT_SUM, 0, nullptr), "input");
    EXPECT_REFUSED(sennit_all_reduce(group, in, nullptr, 1, kInt, SENNIT_SUM, 0, nullptr), "output");
    EXPECT_REFUSED(sennit_broadcast(group, nullptr, out, 1, kInt, 0, 0, nullptr), "input");
    EXPECT_REFUSED(sennit_gather(group, in, nullptr, 1, kInt, 0, 0, nullptr), "output");
    EXPECT_REFUSED(sennit_send(group, nullptr, 1, kInt, 1, 0, 0, nullptr), "input");
    EXPECT_REFUSED(sennit_receive(group, nullptr, 1, kInt, 1, 0, 0, nullptr), "output");
    EXPECT_REFUSED(sennit_all_gather_v(group, in, out, nullptr, kInt, 0, nullptr), "shares");
    EXPECT_REFUSED(sennit_reduce_scatter_v(group, in, out, nullptr, kInt, SENNIT_SUM, 0, nullptr), "shares");
    EXPECT_REFUSED(sennit_all_to_all_v(group, in, ones, nullptr, out, ones, ones, kInt, 0, nullptr), "input_offsets");
    EXPECT_REFUSED(sennit_all_reduce_held(group, in, out, 1, kInt, SENNIT_SUM, 0, 0, nullptr, nullptr), "held");
    EXPECT_REFUSED(sennit_group_split(group, 0, 0, nullptr), "group");
  });
}

TEST(Arguments, EmptyBuffersMayBeNull) {
  run_job({}, [](Rank& me) {
    must(sennit_all_reduce(me.group, nullptr, nullptr, 0, kInt, SENNIT_AVG, 0, nullptr));
    must(sennit_all_to_all(me.group, nullptr, nullptr, 0, kInt, 0, nullptr));
    const uint64_t shares[] = {0, 1};
    int32_t value = me.rank == 1 ? 7 : 0;
    must(sennit_all_gather_v(me.group, me.rank == 1 ? &value : nullptr, &value, shares, kInt, 0, nullptr));
    EXPECT_EQ(value, 7);
  });
}

TEST(Arguments, OverlapsThatAreNotInPlace) {
  refusals_then_work([](sennit_group* group, int32_t* data, int32_t* /*out*/) {
    EXPECT_REFUSED(sennit_all_reduce(group, data, data + 1, 4, kInt, SENNIT_SUM, 0, nullptr), "overlap");
    EXPECT_REFUSED(sennit_all_gather(group, data + 4, data, 4, kInt, 0, nullptr), "overlap");
    EXPECT_REFUSED(sennit_reduce_scatter(group, data, data + 4, 4, kInt, SENNIT_SUM, 0, nullptr), "overlap");
    EXPECT_REFUSED(sennit_all_to_all(group, data, data + 7, 4, kInt, 0, nullptr), "overlap");
    const uint64_t counts[] = {2, 2}, offsets[] = {0, 2}, swapped[] = {2, 0};
    EXPECT_REFUSED(sennit_all_to_all_v(group, data, counts, offsets, data, counts, swapped, kInt, 0, nullptr));
  });
}

TEST(Arguments, LengthsThatOverflow) {
  refusals_then_work([](sennit_group* group, int32_t* in, int32_t* out) {
    const uint64_t wrapping[] = {2, kHuge}, ones[] = {1, 1}, offsets[] = {0, 1}, far[] = {0, kHuge};
    EXPECT_REFUSED(sennit_all_reduce(group, in, in, kHuge / 4 + 2, kInt, SENNIT_SUM, 0, nullptr));
    EXPECT_REFUSED(sennit_all_reduce(group, in, in, kHuge, SENNIT_INT8, SENNIT_SUM, 0, nullptr));
    EXPECT_REFUSED(sennit_all_to_all(group, in, in, kHuge / 2 + 2, SENNIT_INT8, 0, nullptr));
    EXPECT_REFUSED(sennit_all_gather_v(group, in, out, wrapping, SENNIT_INT8, 0, nullptr));
    EXPECT_REFUSED(sennit_all_to_all_v(group, in, ones, offsets, out, ones, far, SENNIT_INT8, 0, nullptr));
    EXPECT_REFUSED(sennit_send(group, in, kHuge / 4 + 2, kInt, 1, 0, 0, nullptr));
  });
}

TEST(Arguments, Timeouts) {
  refusals_then_work([](sennit_group* group, int32_t* /*in*/, int32_t* /*out*/) {
    EXPECT_REFUSED(sennit_group_set_timeout(group, -1), "-1");
    EXPECT_REFUSED(sennit_group_set_timeout(group, NAN), "nan");
    must(sennit_group_set_timeout(group, INFINITY));
  });
}

TEST(Arguments, PremultipliedSumsBelongToTheirGroupAndType) {
  run_job({.size = 1}, [](Rank& me) {
    sennit_group* other = nullptr;
    must(sennit_group_split(me.group, 0, 0, &other));
    int32_t factor = 3, value = 5;
    sennit_op op = 0, others_op = 0, successor = 0;
    must(sennit_op_create_premul_sum(me.group, &factor, kInt, &op));
    must(sennit_op_create_premul_sum(other, &factor, kInt, &others_op));
    factor = 100;
    must(sennit_all_reduce(me.group, &value, &value, 1, kInt, op, 0, nullptr));
    EXPECT_EQ(value, 15);
    EXPECT_REFUSED(sennit_all_reduce(me.group, &value, &value, 1, SENNIT_FLOAT32, op, 0, nullptr), "int32", "float32");
    EXPECT_REFUSED(sennit_all_reduce(other, &value, &value, 1, kInt, op, 0, nullptr), "op");
    must(sennit_op_destroy(me.group, op));
    must(sennit_op_create_premul_sum(me.group, &factor, kInt, &successor));
    EXPECT_REFUSED(sennit_all_reduce(me.group, &value, &value, 1, kInt, op, 0, nullptr), "op");
    EXPECT_REFUSED(sennit_op_destroy(me.group, op), "op");
    EXPECT_REFUSED(sennit_op_destroy(other, SENNIT_SUM), "op");
    for (int live = 1; live < 256; ++live) must(sennit_op_create_premul_sum(other, &factor, kInt, &op));
    EXPECT_REFUSED(sennit_op_create_premul_sum(other, &factor, kInt, &op), "256", "sennit_op_destroy");
    sennit_group_destroy(other);
  });
}

TEST(Arguments, WithoutACudaDriverADeviceCallFailsEveryRankAndSaysSo) {
  if (dlopen("libcuda.so.1", RTLD_LAZY | RTLD_LOCAL) != nullptr) GTEST_SKIP() << "this machine has a CUDA driver";
  run_job({.size = 2}, [](Rank& me) {
    int32_t value = 0;
    sennit_status status =
        me.rank == 1 ? sennit_all_reduce_on_stream(me.group, &value, &value, 1, kInt, SENNIT_SUM, 0, nullptr, nullptr)
                     : sennit_all_reduce(me.group, &value, &value, 1, kInt, SENNIT_SUM, 0, nullptr);
    EXPECT_TRUE(fails_with(status, SENNIT_SYSTEM_ERROR, {"rank 1", "cannot load the CUDA driver"}));
  });
}

TEST(Arguments, TheLastErrorBelongsToItsThread) {
  EXPECT_REFUSED(sennit_wait(nullptr), "request");
  std::jthread([] {
    EXPECT_STREQ(sennit_last_error(), "");
    EXPECT_REFUSED(sennit_barrier(nullptr, 0, nullptr), "group");
  }).join();
  EXPECT_TRUE(mentions(sennit_last_error(), {"request"}));
  EXPECT_STREQ(sennit_version(), SENNIT_VERSION);
}

}  // namespace
}  // namespace sennit::test
