// Reduction servers that are missing, go away or are told nonsense.
#include <sys/eventfd.h>

#include <cstring>
#include <list>
#include <random>
#include <set>
#include <thread>

#include "collectives/servers/pool.h"
#include "net/bootstrap/rendezvous.h"
#include "net/frame.h"
#include "tests/collectives/served.h"
#include "tests/collectives/trial.h"
#include "tests/support/effort.h"

namespace sennit::test {
namespace {

using net::bootstrap::Place;
using servers::Order;

constexpr uint32_t kUntilLeftOut = servers::Pool::kCallsUntilLeftOut;

// Starts all at once, in place and not, under priorities that differ between the ranks.
void run_together(
    const Rank& me, uint64_t calls, uint64_t count, const std::function<void()>& meanwhile = [] {}) {
  std::list<Trial> trials;
  for (uint64_t i = 0; i < calls; ++i) {
    int priority = static_cast<int>(mix(me.rank, i) % 3);
    trials.emplace_back(me.group, Case{.count = count + i, .in_place = i % 3 != 0, .priority = priority, .seed = i});
  }
  me.meet();
  std::vector<sennit_request*> requests;
  for (Trial& trial : trials) must(trial.start(&requests.emplace_back()));
  meanwhile();
  for (sennit_request* request : requests) must(sennit_wait(request));
  for (const Trial& trial : trials) trial.check();
}

std::unique_ptr<Engine> new_engine(const JobSpec& spec) {
  ScopedEnvironment environment(spec.settings);
  Settings settings = read_settings();
  return std::make_unique<Engine>(settings, net::discover_host(settings));
}

// Answers the first part that seat 0 orders, to that seat alone, and then closes its mailbox.
class HalfAnswerer final : net::Mailbox, net::Send {
 public:
  explicit HalfAnswerer(const JobSpec& spec)
      : engine_(new_engine(spec)),
        door_(net::bootstrap::listen_only_at(place_), std::nullopt, [this](std::string_view, const std::string&) {
          net::Endpoint::Lock lock = engine_->endpoint().lock();
          servers::Offer offer;
          key.from = engine_->endpoint().open(*this);
          net::encode_contact({engine_->endpoint().card(), key.from}, offer.contact);
          return net::bootstrap::bytes_of(offer);
        }) {}

  ~HalfAnswerer() override {
    eventfd_write(stop_.get(), 1);
    doorman_.join();
    net::Endpoint::Lock lock = engine_->endpoint().lock();
    engine_->endpoint().cancel(*this);
    engine_->endpoint().close(key.from);
  }

  std::string place() const { return place_.to_string(); }
  bool has_answered() const { return answered_; }

 private:
  void on_notice(const std::shared_ptr<net::Link>& link, std::span<const std::byte> notice) override {
    Order order;
    std::memcpy(&order, notice.data(), sizeof order);
    if (order.kind != Order::Kind::kSum || order.seat != 0 || !answer_.empty()) return;
    answer_ = random_bytes(1, order.bytes);
    key = {order.mailbox, key.from, order.sequence, order.block, servers::kPartTag};
    signature = {order.signature_count, order.signature_shape};
    data = answer_.data();
    size = answer_.size();
    engine_->endpoint().post(*link, *this);
  }
  void on_done() override {
    answered_ = true;
    engine_->endpoint().close(key.from);
  }
  void on_failed(const net::Failure& failure) override { ADD_FAILURE() << failure.error.what(); }

  std::unique_ptr<Engine> engine_;
  Place place_{"127.0.0.1", 0};
  net::bootstrap::Door door_;
  Descriptor stop_ = Descriptor::from([] { return eventfd(0, EFD_CLOEXEC); });
  Bytes answer_;
  std::atomic<bool> answered_{false};
  std::thread doorman_{[this] { door_.attend(stop_.get()); }};
};

TEST_P(Served, AResultThatOnlyOneWorkerGotCostsNoInputInPlace) {
  HalfAnswerer half(ranks(1));
  start_servers(1);
  name_server(half.place());
  run_job(workers(4), [](Rank& me) { run_case(me.group, {.count = 400'000, .in_place = true}); });
  EXPECT_TRUE(half.has_answered());
  EXPECT_EQ(logged({"carrying on without the reduction server", half.place()}), 1);
  EXPECT_EQ(logged({"carrying on without"}), 1);
  EXPECT_EQ(groups_served(), 1);
}

TEST_P(Served, AMissingServerIsNamedOnceHoweverManyGroupsThereAre) {
  net::LocalRendezvous nobody;
  name_server(nobody.address());
  start_servers(1);
  run_job(workers(3), [](Rank& me) {
    sennit_group* second = nullptr;
    must(sennit_group_split(me.group, 0, me.rank, &second));
    for (sennit_group* group : {me.group, second}) run_case(group, {.count = 100'000, .in_place = true});
    sennit_group_destroy(second);
  });
  EXPECT_EQ(logged({"carrying on without", nobody.address(), "refused; start sennit serve there"}), 1);
  EXPECT_EQ(logged({"carrying on without"}), 1);
  EXPECT_EQ(groups_served(), 2);
}

TEST_P(Served, ServersMayStopOneAfterAnotherAtAnyMoment) {
  constexpr int kServers = 3;
  const int rounds = full_run() ? 24 : 4;
  for (int round = 0; round < rounds; ++round) {
    forget_servers();
    start_servers(kServers);
    JobSpec spec = workers(round % 2 == 0 ? 3 : 5);
    for (int rank = 0; spec.size == 5 && GetParam() != std::string("shm") && rank < spec.size; ++rank) {
      spec.settings_of_rank[rank] = {{"NCCL_HOSTID", std::to_string(rank % 2)}};
    }
    run_job(spec, [&](Rank& me) {
      for (int stopped = 0; stopped < kServers; ++stopped) {
        run_together(me, 8, 150'000, [&] {
          if (me.rank != 0) return;
          std::this_thread::sleep_for(std::chrono::microseconds(mix(round, stopped) % 10'000));
          stop_server((round + stopped) % kServers);
        });
      }
      run_together(me, 2, 50'000);
    });
  }
  EXPECT_EQ(logged({"carrying on without"}), kServers * rounds);
}

TEST_P(Served, AllRanksLeaveALostServerOutOfTheSameCallHoweverFarOneRunsAhead) {
  start_servers(2);
  run_job(workers(3), [&](Rank& me) {
    run_together(me, 1, 1000);
    me.meet();
    if (me.rank == 0) stop_server(0);
    me.meet();
    if (me.rank == 1) {
      std::list<Trial> trials;
      std::vector<sennit_request*> requests;
      for (uint64_t i = 0; i < kUntilLeftOut + 50; ++i) {
        Case what{.count = 700, .in_place = true, .priority = static_cast<int>(i), .seed = i};
        must(trials.emplace_back(me.group, what).start(&requests.emplace_back()));
      }
      me.meet();
      for (sennit_request* request : requests) must(sennit_wait(request));
      for (const Trial& trial : trials) trial.check();
    } else {
      me.meet();
      for (uint64_t i = 0; i < kUntilLeftOut + 50; ++i) run_case(me.group, {.count = 700, .in_place = true, .seed = i});
    }
  });
  EXPECT_EQ(logged({"carrying on without"}), 1);
  EXPECT_EQ(logged({"planning without 1 reduction server"}), 1);
}

// A group of one seat, which orders parts without sending them. The server's grants show which ones it has started.
class Orderer final : net::Mailbox {
 public:
  explicit Orderer(const JobSpec& spec) : engine_(new_engine(spec)), roster_(*engine_) {
    const std::vector<Place> places = {Place::parse(spec.settings.at("SENNIT_SERVERS"), "the test")};
    servers::Application alone{.wire_version = net::kWireVersion, .hosts = 1, .lanes = 1};
    auto replies = net::bootstrap::knock(places, std::nullopt, net::bootstrap::bytes_of(alone), patience());
    auto offer = net::bootstrap::read_plain<servers::Offer>(replies.front().answer.value_or(""));
    net::Endpoint::Lock lock = engine_->endpoint().lock();
    roster_.set_mailbox(engine_->endpoint().open(*this));
    roster_.add_server(net::decode_contact(offer.contact), "");
    roster_.set_seat(0);
  }

  ~Orderer() override {
    net::Endpoint::Lock lock = engine_->endpoint().lock();
    engine_->endpoint().cancel(part_);
    engine_->endpoint().cancel(result_);
    engine_->endpoint().close(roster_.mailbox());
  }

  void order(uint32_t sequence, int priority) {
    net::Endpoint::Lock lock = engine_->endpoint().lock();
    roster_.tell_server(0, {.sequence = sequence, .bytes = kBytes, .priority = priority, .kind = Order::Kind::kSum});
    engine_->endpoint().flush();
  }

  void complete(uint32_t sequence) {
    net::Endpoint::Lock lock = engine_->endpoint().lock();
    part_.key = {roster_.contact(0).mailbox, roster_.mailbox(), sequence, 0, servers::kPartTag};
    result_.key = {part_.key.from, part_.key.to, sequence, 0, servers::kPartTag};
    part_.data = memory_.data();
    result_.data = &memory_[kBytes];
    part_.size = result_.capacity = kBytes;
    part_.ended = result_.ended = false;
    engine_->endpoint().post(roster_.link(0), part_);
    engine_->endpoint().post(roster_.link(0), result_);
    for (bool* ended : {&part_.ended, &result_.ended})
      engine_->endpoint().wait(lock, *ended, Clock::now() + patience());
  }

  // Once there are that many.
  std::set<uint32_t> started(size_t count) {
    std::set<uint32_t> seen;
    eventually([&] {
      net::Endpoint::Lock lock = engine_->endpoint().lock();
      seen = started_;
      return seen.size() >= count;
    });
    return seen;
  }

 private:
  static constexpr uint32_t kBytes = servers::kMostPartBytes;

  template <class Transfer>
  struct Watched final : Transfer {
    bool ended = false;
    void on_done() override { ended = true; }
    void on_failed(const net::Failure& failure) override { ADD_FAILURE() << failure.error.what(); }
  };

  void on_unmatched(net::Link& /*link*/, uint32_t /*theirs*/, const net::Key& key,
                    const net::Signature& /*signature*/) override {
    started_.insert(key.sequence);
  }

  std::unique_ptr<Engine> engine_;
  Roster roster_;
  Bytes memory_ = Bytes(size_t{2} * kBytes);
  Watched<net::Send> part_;
  Watched<net::Receive> result_;
  std::set<uint32_t> started_;
};

TEST_P(Served, PartsThatDoNotFitItsMemoryWaitAndStartByPriorityThenAge) {
  servers::ServerOptions scarce = usual_options();
  scarce.memory = 8 << 20;  // a quarter of which holds four parts and their results
  start_servers(1, {}, scarce);
  Orderer orderer(workers(1));
  for (uint32_t sequence = 0; sequence < 12; ++sequence)
    orderer.order(sequence, sequence == 9 || sequence == 7 ? 1 : 0);
  std::set<uint32_t> expected = {0, 1, 2, 3};
  EXPECT_EQ(orderer.started(4), expected);
  uint32_t oldest = 0;
  for (uint32_t next : {7, 9, 4}) {
    orderer.complete(oldest++);
    expected.insert(next);
    EXPECT_EQ(orderer.started(expected.size()), expected);
  }
}

TEST_P(Served, NonsenseEndsOnlyTheSessionThatItIsSentTo) {
  start_servers(1);
  std::unique_ptr<Engine> stranger = new_engine(ranks(1));
  net::Endpoint& endpoint = stranger->endpoint();
  const std::vector<Place> places = {Place::parse(workers(2).settings.at("SENNIT_SERVERS"), "the test")};
  auto ask = [&](std::string_view question) {
    return net::bootstrap::knock(places, std::nullopt, question, patience()).front();
  };
  EXPECT_TRUE(mentions(ask("").obstacle, {"another version"}));
  for (uint32_t hosts : {0U, 1U << 31}) {
    servers::Application absurd{.wire_version = net::kWireVersion, .hosts = hosts, .lanes = 2};
    EXPECT_TRUE(mentions(ask(net::bootstrap::bytes_of(absurd)).obstacle, {"it serves groups of 1 to"}));
  }

  std::mt19937_64 random(1);
  const int sessions = full_run() ? 2000 : 100;
  for (int session = 1; session <= sessions; ++session) {
    servers::Application alone{.wire_version = net::kWireVersion, .hosts = 1, .lanes = 1};
    auto offer = net::bootstrap::read_plain<servers::Offer>(ask(net::bootstrap::bytes_of(alone)).answer.value_or(""));
    net::Contact contact = net::decode_contact(offer.contact);
    Order order{.bytes = 64, .kind = Order::Kind::kSum};
    auto bytes = std::as_writable_bytes(std::span(&order, 1));
    for (int i = 0; i < 3; ++i) bytes[random() % bytes.size()] = static_cast<std::byte>(random());
    {
      net::Endpoint::Lock lock = endpoint.lock();
      std::shared_ptr<net::Link> link = endpoint.link_to(contact.card);
      endpoint.notify(*link, contact.mailbox, bytes);
      endpoint.notify(*link, contact.mailbox, bytes.first(random() % bytes.size()));
      endpoint.flush();
    }
    ASSERT_TRUE(eventually([&] { return logged({"no longer serving"}) == session; }));
  }
  EXPECT_GT(logged({"an order is damaged"}), 0);
  run_job(workers(2), [](Rank& me) { run_case(me.group, {.count = 100'000}); });
  EXPECT_EQ(groups_served(), 1);
}

}  // namespace
}  // namespace sennit::test
