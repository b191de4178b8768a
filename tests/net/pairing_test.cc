// Which RDMA ports of two ranks are joined.
#include <gmock/gmock.h>

#include "net/verbs/path.h"

namespace sennit::net::verbs {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

// The address is 10.0.NETWORK.HOST/24.
PortAddress roce(uint8_t network, uint8_t host) {
  PortAddress port{.gid_count = 1, .mtu = IBV_MTU_4096};
  port.gids[0] = {{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff, 10, 0, network, host}, 3, 120, 2};
  return port;
}

std::vector<Pairing> own_pairings(std::vector<PortAddress> mine, std::vector<PortAddress> theirs) {
  std::vector<Pairing> pairings = pair_ports(mine, mine.size(), theirs, theirs.size());
  std::erase_if(pairings, [](const Pairing& pairing) { return pairing.spare; });
  return pairings;
}

TEST(Pairing, FollowsTheNetworksAndNotTheOrderOfPorts) {
  EXPECT_THAT(own_pairings({roce(1, 1), roce(2, 1)}, {roce(2, 2), roce(1, 2)}),
              ElementsAre(Pairing{0, 1}, Pairing{1, 0}));
}

TEST(Pairing, GoesPortByPortOnARoutedFabric) {
  EXPECT_THAT(own_pairings({roce(1, 1), roce(2, 1)}, {roce(3, 2), roce(4, 2)}),
              ElementsAre(Pairing{0, 0}, Pairing{1, 1}));
}

TEST(Pairing, SpreadsTheLargerSideEvenlyOverTheSmaller) {
  EXPECT_THAT(own_pairings({roce(1, 1), roce(1, 2), roce(1, 3), roce(1, 4)}, {roce(1, 5), roce(1, 6)}),
              ElementsAre(Pairing{0, 0}, Pairing{1, 1}, Pairing{2, 0}, Pairing{3, 1}));
}

TEST(Pairing, SparesOnACommonNetworkComeFirst) {
  std::vector mine = {roce(1, 1), roce(2, 1)};
  std::vector theirs = {roce(2, 2), roce(1, 2)};
  EXPECT_THAT(pair_ports(mine, 1, theirs, 1),
              ElementsAre(Pairing{0, 0}, Pairing{0, 1, true}, Pairing{1, 0, true}, Pairing{1, 1, true}));
}

TEST(Pairing, NeverJoinsInfiniBandToRoce) {
  PortAddress infiniband = roce(1, 2);
  infiniband.infiniband = 1;
  EXPECT_THAT(own_pairings({roce(1, 1)}, {infiniband}), IsEmpty());
}

TEST(Pairing, BothEndsTakeTheSameAddressesAtEveryAttempt) {
  PortAddress a = roce(1, 1);
  PortAddress b = roce(2, 2);
  a.gids[a.gid_count++] = roce(2, 1).gids[0];
  b.gids[b.gid_count++] = roce(3, 2).gids[0];
  EXPECT_EQ(path_between(a, b, true, 0).value_or(Path()).source.bytes, roce(2, 1).gids[0].bytes);
  for (unsigned attempt = 0; attempt < 5; ++attempt) {
    Path there = path_between(a, b, true, attempt).value_or(Path());
    Path back = path_between(b, a, false, attempt).value_or(Path());
    EXPECT_EQ(there.mtu, IBV_MTU_4096);
    EXPECT_EQ(there.source.bytes, back.destination.bytes);
    EXPECT_EQ(there.destination.bytes, back.source.bytes);
  }
}

}  // namespace
}  // namespace sennit::net::verbs
