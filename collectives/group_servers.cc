// How a group finds its reduction servers, and how all its members come to know of one that is lost.
#include "base/log.h"
#include "collectives/group.h"

namespace sennit {

// Rank 0 alone asks, so that all ranks have the same answers.
std::vector<servers::Posting> Group::find_servers(const Cluster& cluster) {
  std::vector<servers::Posting> postings(size() > 1 ? endpoint().settings().servers.size() : 0);
  if (postings.empty()) return postings;
  if (rank() == 0) postings = pool_.apply(cluster);
  Call call;
  call.shape.collective = Collective::kBroadcast;
  call.shape.count = postings.size() * sizeof(servers::Posting);
  call.input = call.output = postings.data();
  run(call);
  return postings;
}

void Group::use_servers(const std::vector<servers::Posting>& postings) {
  pool_.join(postings, cluster_);
  endpoint().flush();
  if (rank() != 0 || pool_.size() == 0 || !log_enabled(LogLevel::kInfo)) return;
  log_line(LogLevel::kInfo, describe_servers(cluster_));
}

// The news spreads over the links in use, since the others may wait for a server that only waits for this rank.
void Group::lose_server(size_t server, std::string_view why) {
  if (failure_ || server >= pool_.size()) return;
  if (pool_.give_up(server, why)) {
    Notice head{Notice::Kind::kServerLost, rank(), static_cast<int32_t>(server)};
    std::string notice(reinterpret_cast<const char*>(&head), sizeof head);
    notice += why.substr(0, net::kMaxNoticeBytes - sizeof head);
    for (int peer = 0; peer < size(); ++peer) {
      if (peer != rank() && roster_.has_used(peer)) roster_.notify(peer, std::as_bytes(std::span(notice)));
    }
  }
  scheduler_.abandon(size() + static_cast<int>(server));
}

void Group::notice_lost_server(size_t server, std::string_view why) {
  lose_server(server, text("{} (seen by rank {})", why, rank()));
}

}  // namespace sennit
