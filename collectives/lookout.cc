#include "collectives/lookout.h"

#include <algorithm>
#include <limits>

namespace sennit {

// A receive of a message that is never sent. It makes the link watch its peer, and fails when that has gone.
class Lookout::Sentry final : public net::Receive {
 public:
  Sentry(Lookout& lookout, int watched) : peer(watched), lookout_(lookout) {
    constexpr uint32_t kNever = std::numeric_limits<uint32_t>::max();
    key = lookout.key_from(peer, kNever, kNever);
  }

  void on_done() override {}
  void on_failed(const net::Failure& failure) override { lookout_.on_gone(peer, failure); }

  const int peer;

 private:
  Lookout& lookout_;
};

Lookout::Lookout(Roster& roster, Listener& listener) : roster_(roster), listener_(listener) {}
Lookout::~Lookout() = default;

net::Key Lookout::key_from(int peer, uint32_t sequence, uint32_t tag) const {
  return {roster_.mailbox(), roster_.contact(peer).mailbox, sequence, tag, kPointToPointTag};
}

void Lookout::add(Operation& receive) {
  receives_.push_back(receive);
  match();
  if (waiting() && !on_guard_) post_sentries();
}

void Lookout::post_sentries() {
  if (sentries_.empty()) {
    for (int peer = 0; peer < roster_.size(); ++peer) {
      if (peer != roster_.rank()) sentries_.push_back(std::make_unique<Sentry>(*this, peer));
    }
  }
  on_guard_ = true;
  endpoint().expect_early(roster_.mailbox(), true);
  for (const auto& sentry : sentries_) endpoint().post(roster_.link(sentry->peer), *sentry);
}

// -1 if there is none. Senders take turns, so that a busy one starves no other.
int Lookout::sender_for(uint32_t tag) {
  for (int step = 1; step <= roster_.size(); ++step) {
    int peer = (last_sender_ + step) % roster_.size();
    if (peer == roster_.rank()) continue;
    if (endpoint().holds_early(roster_.link(peer), key_from(peer, listener_.next_receive(peer, tag), tag))) {
      return last_sender_ = peer;
    }
  }
  return -1;
}

void Lookout::match() {
  // The listener may stop everything.
  for (Operation* receive = receives_.first(); receive != nullptr && waiting();) {
    Operation* next = receives_.after(*receive);
    if (int peer = sender_for(receive->tag); peer >= 0) {
      List<Operation, ByAge>::remove(*receive);
      listener_.on_sender_found(*receive, peer);
    }
    receive = next;
  }
  if (!waiting()) stop();
}

void Lookout::on_gone(int peer, const net::Failure& failure) {
  match();
  if (!waiting()) return;
  bool others_remain = std::ranges::any_of(sentries_, [](const auto& sentry) { return sentry->pending(); });
  if (!others_remain || endpoint().broke(roster_.link(peer))) {
    listener_.on_senders_lost(*receives_.first(), {failure, peer});
  }
}

void Lookout::stop() {
  while (waiting()) receives_.pop_front();
  if (!std::exchange(on_guard_, false)) return;
  endpoint().expect_early(roster_.mailbox(), false);
  for (const auto& sentry : sentries_) endpoint().cancel(*sentry);
}

}  // namespace sennit
