// All-reduce calls on a CollNet comm: their results, and NCCL's patterns of making them.

#include "tests/contract/rig/chain.h"
#include "tests/contract/rig/suites.h"

namespace contract {
namespace {

Body with_member(int version, const std::function<void(Rank&, Member&)>& body) {
  return [=](Rank& rank) {
    Communicator communicator(version);
    Member member(communicator, rank);
    body(rank, member);
  };
}

void for_each_reduction(const std::function<void(Type, Op)>& visit) {
  for (int type = 0; type < kTypes; ++type) {
    for (int op = 0; op < kOps; ++op) visit(static_cast<Type>(type), static_cast<Op>(op));
  }
}

uint64_t digest_of(Bytes bytes) {
  return std::hash<std::string_view>()({reinterpret_cast<const char*>(bytes.data()), bytes.size()});
}

TEST_P(CollNet, Case28_EveryReductionIsSupportedAndMatchesTheReference) {
  run(ranks(4), with_member(version(), [](Rank&, Member& member) {
        for_each_reduction([&](Type type, Op op) {
          int supported = kStaleInt;
          check("reduceSupport", member.owner->coll().reduce_support(type, op, &supported));
          EXPECT_EQ(supported, 1) << "type " << type << ", reduction " << op;
          for (size_t bytes : {size_t{1000}, scaled(256, 40) * kKiB}) {
            member.expect_all_reduce(bytes / size_of(type), type, op);
          }
        });
      }));
}

// Sums of random bits depend on the order of addition, and which NaN or zero comes out on the order of operands.
TEST_P(CollNet, Case29_EveryMemberGetsTheSameBits) {
  run(ranks(5), with_member(version(), [](Rank& rank, Member& member) {
        RegisteredBuffer send(member, 256 * kKiB);
        RegisteredBuffer receive(member, 256 * kKiB);
        for_each_reduction([&](Type type, Op op) {
          awkward_values(type, member.index()).fill(send.all(), 0);
          uint64_t digest = 0;
          for (size_t bytes : {size_t{1000}, scaled(32, 4) * kKiB, scaled(256, 40) * kKiB}) {
            Bytes result = receive.part(0, bytes);
            noise().fill(result, member.index());
            member.all_reduce(send.part(0, bytes), result, type, op, send.region(), receive.region()).wait();
            digest = mix(digest, digest_of(result));
          }
          EXPECT_TRUE(rank.all_agree(digest)) << "type " << type << ", reduction " << op;
        });
      }));
}

TEST_P(CollNet, Case30_CallsUseAnyOfTheStagingAreasRegistrations) {
  run(ranks(4), with_member(version(), [](Rank&, Member& member) {
        const size_t channels = scaled(64, 4);
        Staging staging(member, channels);
        Reference values = member.reference();
        for (size_t channel = 0; channel < channels; ++channel) {
          Bytes send(staging.slot(false, channel, channel), 4 * kKiB);
          Bytes receive(staging.slot(true, channel, channel), 4 * kKiB);
          values.input.fill(send, 4 * channel);
          void* send_region = staging.region(false, channel);
          void* receive_region = staging.region(true, (channel + member.index()) % channels);
          member.all_reduce(send, receive, kF32, kSum, send_region, receive_region).wait();
          values.result.expect(receive, 4 * channel, "the result on channel " + std::to_string(channel));
        }
        // With no call open, giving up one registration harms neither the others nor the comm.
        staging.registrations().back().deregister();
        Chain(staging, 64 * kKiB).finish();
        EXPECT_NE(result_of([&] { Registration(member, staging.area().all(), 8); }), kSuccess);
      }));
}

// Twelve channels make two groups, and so two sizes of call.
TEST_P(CollNet, Case31_ReplaysNcclsChainPattern) {
  run(ranks(GetParam().layout == Layout::kMixed ? 4 : 3), with_member(version(), [](Rank&, Member& member) {
        for (size_t channels : scaled<std::vector<size_t>>({1, 2, 8, 12, 64}, {1, 2, 9})) {
          Staging staging(member, channels);
          Chain(staging, 4).finish();
          Chain(staging, kMiB).finish();
          Chain(staging, (heavy() || channels == 64 ? 25 : scaled(5, 3)) * kMiB).finish();
          if (heavy()) Chain(staging, 256 * kMiB).finish();
        }
      }));
}

// The members post one after another, so the first has no help from any other.
TEST_P(CollNet, Case32_Takes64CallsAnd64FlushesWithNoTestBetween) {
  run(ranks(4), with_member(version(), [](Rank& rank, Member& member) {
        constexpr size_t kCalls = 64;
        constexpr size_t kBytes = 32 * kKiB;
        Reference values = member.reference();
        RegisteredBuffer send(member, kCalls * kBytes);
        RegisteredBuffer receive(member, kCalls * kBytes);
        values.input.fill(send.all(), 0);
        std::vector<Request> requests;
        for (int turn = 0; turn < rank.size(); ++turn, rank.barrier()) {
          for (size_t at = 0; turn == rank.index() && at < kCalls * kBytes; at += kBytes) {
            requests.push_back(member.all_reduce(send.part(at, kBytes), receive.part(at, kBytes), kF32, kSum,
                                                 send.region(), receive.region()));
            void* flush = kStalePointer;
            check("iflush", member.owner->coll().iflush(member.pointer, receive.data(), 4, receive.region(), &flush));
            requests.emplace_back(*member.table, written("iflush", flush), 0);
          }
        }
        for (Request& request : requests) request.wait();
        values.result.expect(receive.all(), 0, "the results");
      }));
}

// Between collectives a member makes no call at all, while others may still be finishing.
TEST_P(CollNet, Case33_LastCallCompletesWithNoFurtherCall) {
  run(ranks(4), with_member(version(), [](Rank& rank, Member& member) {
        Staging staging(member, 1);
        for (size_t bytes : {size_t{4}, 192 * kKiB, 512 * kKiB, kMiB + 4, size_t{4}}) {
          Chain(staging, bytes).finish();
          rank.barrier();
        }
      }));
}

TEST_P(CollNet, Case34_PaddingLeavesRealElementsExact) {
  run(ranks(4), with_member(version(), [](Rank&, Member& member) {
        Staging staging(member, 2);
        for_each_reduction([&](Type type, Op op) {
          if (!is_float(type)) return;
          for (size_t count : {1, 1001, scaled(33001, 9001)}) Chain(staging, count * size_of(type), type, op).finish();
        });
      }));
}

TEST_P(CollNet, Case35_OneMemberRunsAheadOrLagsBehind) {
  run(ranks(4), with_member(version(), [](Rank& rank, Member& member) {
        Staging staging(member, 2);
        Chain ahead(staging, 4 * kMiB);
        if (member.index() == 1) {
          repeat_for(20ms, [&] { EXPECT_FALSE(ahead.advance()); });
          EXPECT_EQ(ahead.posted(), Staging::kSlots);
        }
        rank.barrier();
        ahead.finish();

        // The others start each collective while the laggard has yet to test the last.
        for (int laggard = 0; laggard < member.size(); ++laggard) {
          Chain chain(staging, kMiB - 4 * static_cast<size_t>(laggard));
          while (member.index() == laggard && chain.posted() < chain.calls()) {
            eventually("a call", [&] { return chain.advance(); });
          }
          if (member.index() == laggard) std::this_thread::sleep_for(10ms);
          chain.finish();
        }
      }));
}

TEST_P(CollNet, Case36_TypeReductionAndSizeChangeBetweenCollectives) {
  run(ranks(4), with_member(version(), [](Rank&, Member& member) {
        Staging staging(member, scaled(12, 3));
        for (uint64_t round = 0; round < (heavy() ? 200 : scaled(24U, 12U)); ++round) {
          auto type = static_cast<Type>(round * 5 % kTypes);
          auto op = static_cast<Op>(mix(round, 0) % kOps);
          size_t most_bytes = size_t{8} << mix(round, 1) % scaled(20, 18);
          Chain(staging, (mix(round, 2) % (most_bytes / size_of(type)) + 1) * size_of(type), type, op).finish();
        }
      }));
}

TEST_P(CollNet, Case37_InPlaceCallsAndAwkwardCountsWork) {
  run(ranks(5), with_member(version(), [](Rank&, Member& member) {
        for (size_t count : {1, 2, 4, 5, 6, 1023, 65537, scaled(300001, 70001)}) {
          for (bool in_place : {false, true}) {
            member.expect_all_reduce(count, kBf16, kSum, in_place);
            member.expect_all_reduce(count, kI64, kProd, in_place);
          }
        }
      }));
}

}  // namespace
}  // namespace contract
