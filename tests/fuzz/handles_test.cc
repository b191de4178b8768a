// Contacts, and the net's and CollNet's handles that hold one.
#include <gtest/gtest.h>

#include <cstring>

#include "net/connect/routes.h"
#include "plugin/collnet_session.h"
#include "plugin/net_session.h"
#include "tests/fuzz/campaign.h"
#include "tests/support/environment.h"

namespace sennit::fuzz {
namespace {

using Handle = std::array<std::byte, abi::kHandleBytes>;

// A contact's layout, as far as its checksum needs it.
constexpr size_t kChecksumAt = 4;
constexpr size_t kChecksummedFrom = 8;
constexpr size_t kRoutesFrom = 56;

void mend_checksum(std::span<std::byte> contact) {
  size_t end = kRoutesFrom;
  for (int routes = static_cast<int>(contact[kRoutesFrom - 1]); routes > 0 && end < contact.size(); --routes) {
    end += 4 + (contact[end] >= std::byte{0x80} ? 16 : 4);
  }
  uint64_t sum = net::keyed_hash({}, contact.first(std::min(end, contact.size())).subspan(kChecksummedFrom));
  std::memcpy(&contact[kChecksumAt], &sum, kChecksummedFrom - kChecksumAt);
}

Handle mutated(Dice& dice, Handle handle) {
  dice.mutate(std::span(handle).first(dice.one_in(4) ? handle.size() : kRoutesFrom + 8));
  if (!dice.one_in(4)) mend_checksum(std::span(handle).first(net::kContactBytes));
  return handle;
}

net::IpAddress some_address(Dice& dice) {
  net::IpAddress address{.v6 = dice.one_in(2), .prefix = 24, .bytes = {192, 0, 2}};
  address.bytes[3] = dice.below(4);
  return address;
}

std::vector<std::byte> encoded(const net::Contact& contact, size_t bytes) {
  std::vector<std::byte> result(bytes);
  net::encode_contact(contact, result);
  return result;
}

// Nothing here connects.
TEST(Contacts, AreRefusedUnlessTheirChecksumHolds) {
  run_campaign(3000, {"refused", "changed and read", "routes chosen"}, [](Dice& dice) {
    net::Contact contact{{dice.word(), {dice.word(), dice.word()}, 1, 1, 4000, true, {}}, 7};
    contact.card.routes.resize(dice.below(6));
    for (auto& route : contact.card.routes) route = {some_address(dice), static_cast<uint8_t>(dice.below(3)), 10'000};
    const std::vector<std::byte> genuine = encoded(contact, net::kContactBytes);
    std::vector<std::byte> bytes = genuine;
    dice.mutate(bytes);
    bool mended = dice.one_in(2);
    if (mended) mend_checksum(bytes);
    if (dice.one_in(10)) bytes = std::vector(bytes.data(), bytes.data() + dice.below(bytes.size()));
    try {
      contact = net::decode_contact(bytes);
    } catch (const Error& error) {
      EXPECT_EQ(error.fault(), Fault::kMismatch);
      return reach("refused");
    }
    if (encoded(contact, net::kContactBytes) == genuine) return;
    EXPECT_TRUE(mended) << "a change went unnoticed";
    reach("changed and read");

    net::Host host;
    host.nics.resize(2);
    for (net::Nic& nic : host.nics) nic.addresses = {some_address(dice)};
    net::Card mine = contact.card;
    mine.machine_id = 2;
    for (const net::Route& first : net::first_routes({}, host, mine, contact.card)) {
      EXPECT_PRED1(is_printable, describe(first, contact.card));
      if (!net::further_routes({}, host, contact.card, first).empty()) reach("routes chosen");
    }
  });
}

class Handles : public testing::Test {
 protected:
  void SetUp() override {
    if (!why_not_isolated().empty()) GTEST_SKIP() << why_not_isolated();
  }

  static net::Contact contact_in(const Handle& handle) {
    return net::decode_contact(std::span(handle).first(net::kContactBytes));
  }
  static bool name_one_mailbox(const Handle& left, const Handle& right) {
    return contact_in(left).card.id == contact_in(right).card.id &&
           contact_in(left).mailbox == contact_in(right).mailbox;
  }

 private:
  sennit::test::ScopedEnvironment environment_{
      {{"NCCL_SOCKET_IFNAME", "lo"}, {"NCCL_IB_DISABLE", "1"}, {"SENNIT_LOG", "off"}}};
};

TEST_F(Handles, OfTheNetConnectOnlyToTheirListener) {
  plugin::NetSession keeps_the_engine(1, 0);
  Handle genuine{};
  keeps_the_engine.close(keeps_the_engine.listen(0, genuine));
  run_campaign(300, {"refused", "connected", "dialled in vain"}, [&](Dice& dice) {
    plugin::NetSession session(2, 0);
    plugin::NetListener* listener = session.listen(0, genuine);
    Handle handle = mutated(dice, genuine);
    bool readable = false;
    try {
      plugin::Sender* sender = session.connect(0, handle, 0);
      readable = true;
      if (!name_one_mailbox(handle, genuine)) {
        EXPECT_EQ(sender, nullptr);
        EXPECT_EQ(listener->accept(), nullptr);
        return reach("dialled in vain");
      }
      while (sender == nullptr) sender = session.connect(0, handle, 0);
      while (listener->accept() == nullptr) {
      }
      reach("connected");
    } catch (const Error& error) {
      EXPECT_FALSE(readable) << error.what();
      EXPECT_PRED1(is_printable, error.what());
      reach(error.fault() == Fault::kMismatch ? "refused" : "dialled in vain");
    }
  });
}

TEST_F(Handles, OfCollNetJoinOnlyInTheirOwnPlace) {
  plugin::CollNetSession keeps_the_engine(1);
  Handle genuine{};
  keeps_the_engine.close(keeps_the_engine.listen(0, genuine));
  run_campaign(300, {"refused", "out of place", "joined"}, [&](Dice& dice) {
    plugin::CollNetSession session(2);
    plugin::CollNetListener* listener = session.listen(0, genuine);
    std::vector<Handle> handles(dice.one_in(2) ? 1 : 2 + dice.below(3), genuine);
    // A larger group would wait for its members, so there this rank's place has another's handle.
    if (handles.size() > 1) session.listen(0, handles[0]);
    Handle& changed = handles.size() > 1 ? handles[1 + dice.below(handles.size() - 1)] : handles[0];
    changed = mutated(dice, changed);
    if (dice.one_in(8)) changed[net::kContactBytes] = static_cast<std::byte>(dice.below(4));
    std::vector<void*> pointers;
    pointers.reserve(handles.size());
    for (Handle& handle : handles) pointers.push_back(handle.data());
    try {
      session.connect(*listener, pointers, 0);
      EXPECT_TRUE(name_one_mailbox(handles[0], genuine));
      reach("joined");
    } catch (const Error& error) {
      EXPECT_PRED1(is_printable, error.what());
      EXPECT_NE(error.fault(), Fault::kInternal) << error.what();
      reach(error.fault() == Fault::kInvalidArgument ? "out of place" : "refused");
    }
  });
}

}  // namespace
}  // namespace sennit::fuzz
