#include <algorithm>
#include <map>
#include <set>

#include "base/split.h"
#include "base/text.h"
#include "cli/doctor/links.h"

namespace sennit::cli {
namespace {

using Links = std::vector<const LinkReport*>;
using Outcome = Probed::Outcome;

constexpr size_t kMostNamed = 4;
// Single TCP streams on sound links differ by less.
constexpr double kSlowShare = 0.5;
// One stream does not fill a faster link.
constexpr int kStreamMbps = 5000;

std::string name_of(const LinkReport::End& end) {
  return end.interface.empty() ? end.host : text("{} of {}", end.interface, end.host);
}

std::string list_some(const std::vector<std::string>& items) {
  std::string list;
  for (size_t i = 0; i < std::min(items.size(), kMostNamed); ++i) append_listed(list, items[i], "; ");
  return items.size() > kMostNamed ? text("{}; and {} more", list, items.size() - kMostNamed) : list;
}

std::string list_by_value(const std::map<int, std::set<std::string>>& interfaces, std::string_view unit) {
  std::string list;
  for (const auto& [value, names] : interfaces)
    append_listed(list, text("{}{} on {}", value, unit, list_some({names.begin(), names.end()})), "; ");
  return list;
}

std::string describe(const LinkReport& link) {
  std::string path = text("{} to {}", name_of(link.from), name_of(link.to));
  if (link.probed.outcome == Outcome::kCarries) return text("{}, {:.0f} Mb/s", path, link.probed.mbps);
  return link.probed.reason.empty() ? path : text("{}, at {}: {}", path, link.address, link.probed.reason);
}

// An interface is to blame if all that it sends, or all that it takes, is bad, and it has a sound peer to be told from.
std::string point_at(const Links& bad, const Links& all) {
  std::set<std::string> suspects;
  for (auto end : {&LinkReport::from, &LinkReport::to}) {
    std::map<std::string, std::pair<int, int>> tallies;  // bad ones, and all
    for (const LinkReport* link : bad) ++tallies[name_of(link->*end)].first;
    for (const LinkReport* link : all) ++tallies[name_of(link->*end)].second;
    for (const auto& [name, tally] : tallies) {
      if (tally.first > 1 && tally.first == tally.second && bad.size() < all.size()) suspects.insert(name);
    }
  }
  std::vector<std::string> paths;
  for (const LinkReport* link : bad) paths.push_back(describe(*link));
  if (suspects.empty()) return list_some(paths);
  return text("the fault is at {}: {}", list_some({suspects.begin(), suspects.end()}), list_some(paths));
}

Links having(const Links& links, const std::function<bool(const Probed&)>& test) {
  Links some;
  std::ranges::copy_if(links, std::back_inserter(some), [&](const LinkReport* link) { return test(link->probed); });
  return some;
}

Links having(const Links& links, Outcome outcome) {
  return having(links, [&](const Probed& probed) { return probed.outcome == outcome; });
}

// A job goes on over the rails that are left.
Level level_of_dead(const Links& dead, std::span<const LinkReport> everything) {
  bool others_carry = std::ranges::all_of(dead, [&](const LinkReport* link) {
    return std::ranges::any_of(everything, [&](const LinkReport& other) {
      return other.from.host == link->from.host && other.to.host == link->to.host &&
             other.probed.outcome == Outcome::kCarries;
    });
  });
  return others_carry ? Level::kWarning : Level::kError;
}

void judge_mtus(const std::string& subject, const Links& links, Findings& findings) {
  std::map<int, std::set<std::string>> by_mtu;
  for (const LinkReport* link : links) by_mtu[link->to.mtu].insert(name_of(link->to));
  if (by_mtu.size() < 2) return;
  findings.push_back({Level::kWarning, subject, "MTUs differ, so the smaller is used: " + list_by_value(by_mtu, ""),
                      "give these interfaces and their switch ports one MTU"});
}

// Between two hosts a slow interface slows both paths, so comparing those cannot find it.
void judge_nominal_speeds(const std::string& subject, const Links& carrying, Findings& findings) {
  std::map<int, std::set<std::string>> by_speed;
  for (const LinkReport* link : carrying) {
    if (link->to.speed_mbps > 0) by_speed[link->to.speed_mbps].insert(name_of(link->to));
  }
  if (by_speed.size() < 2) return;
  findings.push_back({Level::kWarning, subject,
                      "the interfaces' own speeds differ: " + list_by_value(by_speed, " Mb/s"),
                      "unless their NICs differ too, check the slower ones' cables and switch ports (ethtool)"});
}

// The fastest path is far below what both of its interfaces say.
bool all_are_slow(const LinkReport& best) {
  return best.probed.mbps < kSlowShare * std::min({best.from.speed_mbps, best.to.speed_mbps, kStreamMbps});
}

void judge_speeds(const std::string& subject, const Links& carrying, Findings& findings) {
  if (carrying.empty()) return;
  auto [worst, best] = std::ranges::minmax(carrying, {}, [](const LinkReport* link) { return link->probed.mbps; });
  double fastest = best->probed.mbps;
  Links slow = having(carrying, [&](const Probed& probed) { return probed.mbps < kSlowShare * fastest; });
  std::string range =
      text("{} paths carry {:.0f} to {:.0f} Mb/s on one TCP stream", carrying.size(), worst->probed.mbps, fastest);
  if (slow.empty() && !all_are_slow(*best)) return findings.push_back({Level::kOk, subject, range});
  std::string trouble = slow.empty() ? text("far below their interfaces' {} Mb/s", best->to.speed_mbps)
                                     : "and some are slow: " + point_at(slow, carrying);
  findings.push_back({Level::kWarning, subject, text("{}, {}", range, trouble),
                      "check the link's speed and errors (ethtool, ethtool -S), its cable and switch port, and that "
                      "nothing else was using those hosts"});
}

}  // namespace

Findings judge_links(std::span<const LinkReport> links) {
  std::map<std::string, Links> by_network;
  for (const LinkReport& link : links) by_network[link.network].push_back(&link);
  Findings findings;
  for (const auto& [network, all] : by_network) {
    std::string subject = "links on " + network;
    if (Links dead = having(all, Outcome::kUnreachable); !dead.empty()) {
      findings.push_back({level_of_dead(dead, links), subject, "some cannot connect: " + point_at(dead, all),
                          "check the cable, the routes and the firewall, which must let SENNIT_PORT_RANGE through; or "
                          "leave the interface out with NCCL_SOCKET_IFNAME"});
    }
    if (Links dead = having(all, Outcome::kOnlySmallPackets); !dead.empty()) {
      findings.push_back({level_of_dead(dead, links), subject, "some drop full-sized packets: " + point_at(dead, all),
                          "raise the MTU of the switch ports on the way, or lower that of the interfaces"});
    }
    judge_mtus(subject, all, findings);
    judge_nominal_speeds(subject, having(all, Outcome::kCarries), findings);
    judge_speeds(subject, having(all, Outcome::kCarries), findings);
  }
  return findings;
}

}  // namespace sennit::cli
