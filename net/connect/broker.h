#pragma once

#include <map>
#include <memory>
#include <optional>

#include "net/connect/attempt.h"
#include "net/connect/rail_plan.h"

namespace sennit::net {

// Gets one link its verbs rails, as rail_talk.h describes. On an endpoint without RDMA it only tells the peer why.
class Broker final : private RailMaker {
 public:
  Broker(Home& home, Link& link);
  ~Broker() override { link_.set_maker(nullptr); }

  void tick(Time now, Duration elapsed);
  // Whether the link is about to get its first rail, as far as can be told.
  bool making_rails() const { return told_version_ && !had_rail_ && trouble_.empty(); }

 private:
  // Why a rail was not made: chance, the way between the ports, or a lack on one host.
  enum class Blame : uint8_t { kNobody, kPath, kHost };

  // A rail that the link does not have yet.
  struct Unfinished {
    std::unique_ptr<verbs::VerbsRail> rail;
    verbs::Path path;
    uint8_t peers_mtu = 0;
    std::optional<int> calls;  // the leader's so far, once it is connected
    bool connecting = false;
    bool connected = false;
  };

  void on_wanted() override;
  void on_talk(std::span<const std::byte> bytes) override;
  void drop_unfinished_rails() override;
  std::string complaint() const override;

  bool leads() const { return home_.card.id <= link_.peer().id; }
  bool to_itself() const { return home_.card.id == link_.peer().id; }
  bool insisted_on() const { return home_.settings.transport == TransportChoice::kVerbs || theirs_.insists != 0; }

  PortList my_ports() const;
  void say(RailTalk talk);
  void hear_ports(const RailTalk& talk);
  void advance(Time now);
  void offer(const RailPlan::Wanted& wanted);
  void accept(const RailTalk& offer);
  Unfinished& begin(uint64_t epoch, int port, int peer_port, unsigned attempt);
  void connect(uint64_t epoch, const verbs::RailAddress& theirs);
  void on_connected(uint64_t epoch);
  void on_heard(uint64_t epoch);
  template <class Step>
  void guarded(uint64_t epoch, Step step);
  void refuse(uint64_t epoch, const std::string& reason, Blame blame);
  void forget(uint64_t epoch, const std::string& reason, Blame blame);
  void do_without(const std::string& reason, bool for_good);
  void watch_insistence(Duration elapsed);

  Home& home_;
  Link& link_;
  verbs::Fabric* fabric_;
  std::shared_ptr<Broker*> living_ = std::make_shared<Broker*>(this);  // for errands that outlast it

  std::optional<uint32_t> told_version_;
  bool heard_ = false;
  PortList theirs_;
  std::optional<RailPlan> plan_;
  std::pair<uint32_t, uint32_t> planned_versions_;
  std::map<uint64_t, Unfinished> unfinished_;  // by epoch

  bool had_rail_ = false;
  bool told_of_no_path_ = false;
  std::string trouble_;  // why the latest rail was not made
  std::optional<int> ticks_to_failure_;
  Duration waited_{};
};

}  // namespace sennit::net
