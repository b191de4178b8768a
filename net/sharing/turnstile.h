#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>

#include "net/frame.h"
#include "net/sharing/agreement.h"
#include "net/sharing/turn.h"
#include "net/topology/topology.h"

namespace sennit::net {
struct Status;
}

namespace sennit::net::sharing {

class Arbiter;

// An endpoint's part in sharing the host's NICs with other jobs: all that its links see of it. It does nothing until
// there is a link to another host, and nothing ever for a job without an identity. Used under the endpoint's lock.
class Turnstile {
 public:
  // Reads the environment.
  explicit Turnstile(const Host& host);
  ~Turnstile();

  // Whether the traffic with a peer on that machine takes turns. Never throws for what the host lacks.
  bool serves(uint64_t machine);
  // Whether it has served any.
  bool active() const { return arbiter_ != nullptr; }
  // For a lane to such a peer, by its Rail::device. Null if that NIC cannot be shared.
  std::unique_ptr<Turn> new_turn(const std::string& device, std::function<void()> resume);

  // The rhythm: what is posted for such peers, and whether any of it is still open. While `active`, review at each
  // tick, and after each batch of work if it is wanted.
  void on_posted(uint64_t bytes) {
    posted_ += bytes;
    stirred_ = true;
    tiny_posts_ = bytes < kSmallLot ? tiny_posts_ + 1 : 0;
    hurried_ &= bytes < kSmallLot;
  }
  bool wants_review() const { return hurried_ ? posted_ >= kSmallLot : active(); }
  void review(bool busy);

  // While turns are held, `poll_turns` must be called at least every `patience`.
  bool holds() const { return !held_.empty(); }
  Duration patience() const;
  void poll_turns();

  // The job's verdict travels in pulses. Each link sends one whenever `news` has changed.
  uint32_t news() const { return news_; }
  Header news_pulse() const;
  void hear(const Header& pulse);

  void report(Status& status) const;

 private:
  struct Plan;

  static constexpr uint64_t kSmallLot = uint64_t{4} << 10;

  void note_traffic(bool busy);
  void catch_up();

  const Host& host_;
  std::unique_ptr<Plan> plan_;  // until the arbiter is needed
  std::string why_not_;
  bool leaves_host_ = false;
  std::shared_ptr<Arbiter> arbiter_;
  uint32_t edition_ = 0;
  std::map<uint64_t, Gate> gates_;  // by NIC

  List<Turn> held_;
  std::optional<Time> held_since_;
  std::optional<Time> last_yield_;  // the latest look, if a turn was yielding then
  Duration yielded_{};
  Duration yielded_unreported_{};

  uint64_t posted_ = 0;
  bool stirred_ = false;
  bool busy_ = false;
  unsigned tiny_posts_ = 0;  // in a row, in this edition
  unsigned calls_ = 0;       // timed in this edition
  bool hurried_ = false;     // tiny calls are timed in small lots

  Verdict verdict_;
  uint32_t news_ = 0;
};

}  // namespace sennit::net::sharing
