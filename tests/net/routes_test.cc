// Cards, greetings and the choice of routes: the parts of connecting that need no socket.
#include "net/connect/routes.h"

#include <arpa/inet.h>
#include <gmock/gmock.h>

#include <cstring>
#include <numeric>

#include "net/connect/handshake.h"

namespace sennit::net {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

IpAddress ip(const std::string& address, uint8_t prefix) {
  IpAddress result{.v6 = address.find(':') != std::string::npos, .prefix = prefix};
  inet_pton(result.family(), address.c_str(), result.bytes.data());
  return result;
}

Nic nic(const std::string& name, std::vector<IpAddress> addresses, int speed) {
  Nic result;
  result.name = name;
  result.addresses = std::move(addresses);
  result.speed_mbps = speed;
  return result;
}

Host host_with(std::vector<Nic> nics) {
  Host host;
  host.machine_id = host.host_id = 1;
  host.nics = std::move(nics);
  return host;
}

Card card(uint64_t machine, std::vector<Card::Route> routes) {
  return {machine * 10, {machine, 5}, machine, machine, 4000, true, std::move(routes)};
}

std::vector<std::string> names(const std::vector<Route>& routes) {
  std::vector<std::string> result;
  result.reserve(routes.size());
  for (const Route& route : routes) result.push_back(describe(route, card(2, {})) + route.device);
  return result;
}

TEST(KeyedHash, MatchesSipHashsPublishedVectors) {
  Secret key = {0x0706050403020100U, 0x0f0e0d0c0b0a0908U};
  std::array<uint8_t, 15> message{};
  std::iota(message.begin(), message.end(), 0);
  EXPECT_EQ(keyed_hash(key, {}), 0x726fdb47dd0e0e31U);
  EXPECT_EQ(keyed_hash(key, std::as_bytes(std::span(message))), 0xa129ca6149be45e5U);
}

TEST(Contact, KeepsItsBestRoutesAndNoticesAnyDamage) {
  Contact contact{card(2, std::vector<Card::Route>(5, {ip("fd00::7", 64), 1, 25'000})), 42};
  std::array<std::byte, kContactBytes> bytes{};
  encode_contact(contact, bytes);
  Contact decoded = decode_contact(bytes);
  EXPECT_EQ(decoded.mailbox, 42U);
  EXPECT_EQ(decoded.card.secret, contact.card.secret);
  ASSERT_EQ(decoded.card.routes.size(), 3U);
  EXPECT_EQ(decoded.card.routes[2].address.to_string(), "fd00::7");
  EXPECT_EQ(decoded.card.routes[2].speed_mbps, 25'000);

  for (size_t i = 0; i < 116; ++i) {
    auto damaged = bytes;
    damaged[i] ^= std::byte{0x80};
    EXPECT_THROW(decode_contact(damaged), Error) << i;
    EXPECT_THROW(decode_contact(std::span(bytes).first(i)), Error) << i;
  }
  bytes[2] = std::byte{9};
  EXPECT_THAT([&] { decode_contact(bytes); }, testing::ThrowsMessage<Error>(HasSubstr("version 9")));
}

TEST(Greeting, OpensOnlyWithItsSecretAndNonceAndHidesTheSendersSecret) {
  Card sender = card(2, {});
  sender.secret = {0x1122334455667788U, 0x99aabbccddeeff00U};
  SealedGreeting sealed = seal({Verdict::kHello, 3, 4, {5, 6, std::chrono::seconds(1), "me"}, sender}, {1, 2}, 7);
  Greeting opened = unseal(sealed, {1, 2}, 7).value_or(Greeting());
  EXPECT_EQ(opened.card.secret, sender.secret);
  EXPECT_EQ(opened.terms.name, "me");
  EXPECT_EQ(memmem(sealed.data(), sealed.size(), sender.secret.data(), sizeof sender.secret), nullptr);
  EXPECT_FALSE(unseal(sealed, {1, 3}, 7));
  EXPECT_FALSE(unseal(sealed, {1, 2}, 8));
  for (size_t i = 0; i < sealed.size(); ++i) {
    SealedGreeting damaged = sealed;
    damaged[i] ^= std::byte{1};
    EXPECT_FALSE(unseal(damaged, {1, 2}, 7)) << i;
  }
}

TEST(Routes, WithinAMachineMemoryComesBeforeLoopback) {
  Host host = host_with({nic("eth0", {ip("10.0.0.1", 24)}, 1000)});
  EXPECT_THAT(names(first_routes({}, host, card(1, {}), card(1, {}))),
              ElementsAre("shared memory", "127.0.0.1:4000", "[::1]:4000"));
}

TEST(Routes, NeighboursComeFirstAndOwnAddressesAndMissingFamiliesNever) {
  Host host = host_with({nic("eth0", {ip("10.0.0.1", 24)}, 1000), nic("docker0", {ip("172.17.0.1", 16)}, 0)});
  Card peer = card(2, {{ip("172.17.0.1", 16), 0, 0},
                       {ip("10.9.0.2", 24), 1, 1000},
                       {ip("fd00::2", 64), 2, 1000},
                       {ip("10.0.0.2", 24), 2, 1000}});
  EXPECT_THAT(names(first_routes({}, host, card(1, {}), peer)), ElementsAre("10.0.0.2:4000", "10.9.0.2:4000"));
}

TEST(Routes, BulkUsesEveryComparableNicWithStreamsByItsSpeed) {
  Host host = host_with({nic("a", {ip("10.0.0.1", 24)}, 25'000), nic("b", {ip("10.0.1.1", 24)}, 10'000),
                         nic("management", {ip("10.0.2.1", 24)}, 1000)});
  Card peer =
      card(2, {{ip("10.0.0.2", 24), 0, 25'000}, {ip("10.0.1.2", 24), 1, 10'000}, {ip("10.0.2.2", 24), 2, 1000}});
  Route first = first_routes({}, host, card(1, {}), peer).at(0);
  EXPECT_THAT(names(further_routes({}, host, peer, first)),
              ElementsAre("10.0.0.2:4000", "10.0.0.2:4000", "10.0.1.2:4000b"));
}

TEST(Routes, ThreadsFollowTheStreamsButLeaveMostCores) {
  Host host = host_with({nic("a", {ip("10.0.0.1", 24)}, 50'000)});
  for (auto [cores, threads] : {std::pair(2, 1), {12, 3}, {96, 5}}) {
    host.cores = cores;
    EXPECT_EQ(stream_threads({}, host), threads);
  }
}

}  // namespace
}  // namespace sennit::net
