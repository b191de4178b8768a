#include "collectives/servers/pool.h"

#include <algorithm>

#include "base/log.h"
#include "net/bootstrap/door.h"
#include "net/frame.h"

namespace sennit::servers {
namespace {

using net::bootstrap::Place;

// Both are cut to a quarter of the limit on a rank, so that a missing server never makes a rank look late.
constexpr Duration kDoorPatience = std::chrono::seconds(3);
constexpr Duration kSilencePatience = std::chrono::seconds(8);
// Time in which this process stood still is not the server's fault.
constexpr Duration kLongestTick = std::chrono::milliseconds(200);

std::string name_of(const HostPort& place) { return Place{place.host, place.port}.to_string(); }

Offer offer_in(const net::bootstrap::Reply& reply) {
  if (!reply.answer) throw Error(Fault::kPeerLost, reply.obstacle);
  auto offer = net::bootstrap::read_plain<Offer>(*reply.answer);
  net::decode_contact(offer.contact);
  return offer;
}

}  // namespace

std::vector<Posting> Pool::apply(const Cluster& cluster) {
  const Seating seating = seating_of(cluster);
  const Settings& settings = roster_.engine().endpoint().settings();
  misses_ = Misses::of_process();
  std::vector<Place> places;
  std::vector<size_t> asked;
  for (size_t index = 0; index < settings.servers.size(); ++index) {
    if (misses_->is_recent(name_of(settings.servers[index]))) continue;
    places.push_back({settings.servers[index].host, settings.servers[index].port});
    asked.push_back(index);
  }

  Application application{kVersion, net::kWireVersion, static_cast<uint32_t>(seating.hosts),
                          static_cast<uint32_t>(seating.lanes), cluster.over_verbs ? 1U : 0U};
  std::vector<net::bootstrap::Reply> replies;
  try {
    replies = net::bootstrap::knock(places, net::bootstrap::server_token(), net::bootstrap::bytes_of(application),
                                    std::min(kDoorPatience, settings.startup_limit() / 4));
  } catch (const Error& error) {
    replies.assign(places.size(), {std::nullopt, error.what()});
  }

  std::vector<Posting> postings(settings.servers.size());
  for (size_t i = 0; i < asked.size(); ++i) {
    try {
      postings[asked[i]] = {offer_in(replies[i]), 1};
      misses_->forget(places[i].to_string());
    } catch (const Error& error) {
      misses_->note(places[i].to_string(), error.what());
    }
  }
  return postings;
}

void Pool::join(const std::vector<Posting>& postings, Cluster& cluster) {
  const std::vector<HostPort>& places = roster_.engine().endpoint().settings().servers;
  for (size_t index = 0; index < postings.size(); ++index) {
    if (postings[index].accepted == 0) continue;
    net::Contact contact = net::decode_contact(postings[index].offer.contact);
    cluster.servers.push_back({contact.card.host_id, postings[index].offer.speed_mbps});
    roster_.add_server(std::move(contact), name_of(places[index]));
  }
  prepare(cluster);
  silences_.resize(cluster.servers.size());
  left_out_from_.resize(cluster.servers.size());
  roster_.set_seat(seat_of(cluster, roster_.rank()));
  for (size_t server = 0; server < size(); ++server) roster_.tell_server(peer_of(server), {});
}

void Pool::leave() {
  for (size_t server = 0; server < size(); ++server) roster_.give_up(peer_of(server));
}

bool Pool::give_up(size_t server, std::string_view why) {
  if (!roster_.give_up(peer_of(server))) return false;
  if (misses_) misses_->note(roster_.server_name(peer_of(server)), why);
  return true;
}

std::optional<Pool::Trouble> Pool::find_trouble(Time now, Duration timeout) {
  if (!last_tick_) return std::nullopt;
  const net::Endpoint& endpoint = roster_.engine().endpoint();
  Duration elapsed = std::min(now - std::exchange(*last_tick_, now), kLongestTick);
  Duration patience = std::min(kSilencePatience, std::min(timeout, endpoint.settings().silence_limit()) / 4);
  for (size_t server = 0; server < size(); ++server) {
    int peer = peer_of(server);
    if (roster_.has_given_up(peer) || !roster_.has_used(peer)) continue;
    const net::Link& link = roster_.link(peer);
    if (const Error* failure = endpoint.failure(link)) return Trouble{server, failure->what()};
    silences_[server] = endpoint.silent(link) ? silences_[server] + elapsed : Duration();
    if (silences_[server] >= patience) {
      return Trouble{server, "it is stopped or cannot be reached; a firewall must let its SENNIT_PORT_RANGE through"};
    }
  }
  return std::nullopt;
}

void Pool::note_verdict(const ServerSet& lost, uint32_t sequence) {
  uint32_t from = sequence + kCallsUntilLeftOut;
  for (size_t server = 0; server < size(); ++server) {
    std::optional<uint32_t>& known = left_out_from_[server];
    if (lost[server] && (!known || static_cast<int32_t>(from - *known) < 0)) known = from;
  }
}

ServerSet Pool::left_out_of(uint32_t sequence) {
  ServerSet lost;
  for (size_t server = 0; server < size(); ++server) {
    const std::optional<uint32_t>& from = left_out_from_[server];
    lost[server] = from && static_cast<int32_t>(sequence - *from) >= 0;
  }
  if (roster_.rank() == 0 && lost.count() > most_left_out_) {
    most_left_out_ = lost.count();
    log(LogLevel::kInfo, "planning without {} reduction server{} from now on", lost.count(),
        lost.count() > 1 ? "s" : "");
  }
  return lost;
}

}  // namespace sennit::servers
