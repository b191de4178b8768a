// What a group reads outside its data: notices, and the signatures of its peers' calls.
#include <gtest/gtest.h>

#include <cstring>
#include <future>

#include "collectives/group.h"
#include "collectives/signature.h"
#include "tests/fuzz/campaign.h"

namespace sennit::fuzz {
namespace {

constexpr int kRanks = 3;

// They share an endpoint, whose link to itself keeps notices in order.
std::shared_ptr<Engine> lone_engine() {
  Settings settings;
  settings.transport = TransportChoice::kShm;
  return std::make_shared<Engine>(settings, net::Host());
}

std::vector<std::unique_ptr<Group>> form_group(const std::shared_ptr<Engine>& engine) {
  std::vector<std::unique_ptr<Group>> members;
  std::vector<net::Contact> contacts;
  contacts.reserve(kRanks);
  for (int rank = 0; rank < kRanks; ++rank) {
    contacts.push_back(members.emplace_back(std::make_unique<Group>(engine))->contact());
  }
  std::array<std::future<void>, kRanks> joins;
  for (int rank = 0; rank < kRanks; ++rank) {
    joins[rank] = std::async(std::launch::async, [&, rank] { members[rank]->join(contacts, rank); });
  }
  for (auto& join : joins) join.get();
  return members;
}

std::string some_notice(Dice& dice) {
  Notice head{dice.one_in(6) ? Notice::Kind::kFailure : static_cast<Notice::Kind>(1 + dice.below(2)),
              static_cast<int32_t>(dice.below(kRanks)), static_cast<int32_t>(dice.below(4)),
              static_cast<uint32_t>(dice.below(4))};
  std::string notice(reinterpret_cast<const char*>(&head), sizeof head);
  if (head.kind == Notice::Kind::kFailure) notice += "rank 1 is gone";
  dice.mutate(notice);
  return notice;
}

bool tells_of_failure(const std::string& notice) {
  return notice.size() >= sizeof(Notice) && notice.starts_with(std::string(sizeof(Notice::Kind), '\0'));
}

TEST(Notices, OnlyOneOfFailureFailsTheGroup) {
  std::shared_ptr<Engine> engine = lone_engine();
  net::Endpoint& endpoint = engine->endpoint();
  run_campaign(200, {"failed", "carried on"}, [&](Dice& dice) {
    std::vector<std::unique_ptr<Group>> members = form_group(engine);
    Group& victim = *members[0];
    std::vector<Operation*> barriers = {victim.post({})};
    std::vector<std::string> notices(4);
    for (std::string& notice : notices) {
      notice = some_notice(dice);
      net::Endpoint::Lock lock = endpoint.lock();
      endpoint.notify(*endpoint.link_to(endpoint.card()), victim.contact().mailbox, std::as_bytes(std::span(notice)));
      endpoint.flush();
    }
    auto fatal = std::ranges::find_if(notices, tells_of_failure);
    if (fatal == notices.end()) {
      for (int rank = 1; rank < kRanks; ++rank) barriers.push_back(members[rank]->post({}));
      for (int rank = 0; rank < kRanks; ++rank) members[rank]->wait(barriers[rank]);
      return reach("carried on");
    }
    try {
      victim.wait(barriers[0]);
      ADD_FAILURE() << "a barrier ended that only one rank had entered";
    } catch (const Error& error) {
      EXPECT_EQ(error.what(), printable(fatal->substr(sizeof(Notice))));
      EXPECT_TRUE(error.fault() >= Fault::kMismatch && error.fault() <= Fault::kInternal);
      reach("failed");
    }
  });
}

TEST(Signatures, EveryOneCanBeDescribed) {
  run_campaign(3000, {"named", "unknown"}, [](Dice& dice) {
    Shape shape;
    shape.collective = static_cast<Collective>(dice.below(static_cast<int>(Collective::kReceive) + 1));
    shape.count = dice.below(1000);
    net::Signature signature = signature_of(shape);
    dice.mutate_value(signature.shape);
    std::string words = describe(signature);
    EXPECT_PRED1(is_printable, words);
    reach(words == "an unknown call" ? "unknown" : "named");
  });
}

}  // namespace
}  // namespace sennit::fuzz
