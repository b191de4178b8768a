#include "net/endpoint.h"

#include <algorithm>
#include <cstdlib>
#include <map>
#include <set>

#include "base/log.h"
#include "net/connect/switchboard.h"
#include "net/progress/doorbell.h"
#include "net/progress/driver.h"
#include "net/sharing/turnstile.h"
#include "net/status/server.h"

namespace sennit::net {
namespace {

constexpr Duration kTickPeriod = std::chrono::milliseconds(100);
constexpr Duration kLingerLimit = std::chrono::seconds(5);

Duration tick_period(const Settings& settings) { return std::min(kTickPeriod, settings.silence_limit() / 10); }
int home_node(const Host& host) {
  if (!host.rdma_ports.empty()) return host.rdma_ports.front().numa_node;
  return host.nics.empty() ? -1 : host.nics.front().numa_node;
}

// "tcp 10.0.0.1" becomes "tcp 10.0.0.1 (eth0)".
std::string with_interface(const std::string& device, const Host& host) {
  for (const Nic& nic : host.nics) {
    for (const IpAddress& address : nic.addresses) {
      if (device.ends_with(" " + address.to_string())) return text("{} ({})", device, nic.name);
    }
  }
  return device;
}

[[noreturn]] void fail_in_child() {
  fail(Fault::kInvalidArgument, "a forked child cannot use its parent's connections; start a group of its own");
}

}  // namespace

class Endpoint::Core final : public Driven {
 public:
  Core(const Settings& settings, const Host& host)
      : poller(stream_threads(settings, host), home_node(host)),
        turnstile(host),
        site(home_node(host)),
        switchboard(settings, host, poller, site),
        driver(poller, *this, tick_period(settings)),
        host_(host),
        status_server_(switchboard.card().id),
        tick_period_(tick_period(settings)),
        linger_limit_(std::min(kLingerLimit, settings.silence_limit())) {
    site.turnstile = &turnstile;
    driver.start(home_node(host));
    std::lock_guard lock(living().mutex);
    living().cores.insert(this);
  }

  ~Core() override {
    {
      std::lock_guard lock(living().mutex);
      living().cores.erase(this);
    }
    take_leave();
    driver.stop();
    site.notices.clear();
  }

  bool settle() override {
    if (turnstile.holds()) turnstile.poll_turns();
    bool due = site.completions.any_due() || !site.stirred.empty() || !site.notices.empty();
    if (due) run_what_is_due();
    return due;
  }

  void tick(Time now) override {
    // Time in which this process stood still says nothing about its peers.
    Duration elapsed = std::min(now - last_tick_, 2 * tick_period_);
    last_tick_ = now;
    urgency::age(now);
    if (turnstile.active()) review_sharing();
    switchboard.tick(now, elapsed);
    for_each_link([&](Link& link) { link.tick(elapsed); });
    for_each_link([&](Link& link) { report_unmatched(link); });
    std::vector<uint32_t> numbers;
    numbers.reserve(site.mailboxes.size());
    for (const auto& entry : site.mailboxes) numbers.push_back(entry.first);
    for (uint32_t number : numbers) {
      if (Mailbox* mailbox = mailbox_at(number)) mailbox->on_tick(now);
    }
    status_server_.answer_callers([this](Status& status) { report(status); });
  }

  bool busy() const override {
    return site.completions.any_pending() || !site.stirred.empty() || poller.awaits_room() || poller.expects_ring();
  }

  Duration patience() const override { return turnstile.holds() ? turnstile.patience() : Duration::max(); }

  // The action may add links.
  template <class Action>
  void for_each_link(Action action) {
    for (size_t i = 0; i < switchboard.diallers().size(); ++i) action(*switchboard.diallers()[i]->link());
  }

  Poller poller;
  sharing::Turnstile turnstile;
  Site site;
  Switchboard switchboard;
  Driver driver;
  uint32_t last_mailbox = 0;
  std::map<uint32_t, const Mailbox*> reporting;  // the open mailboxes and the failed ones

 private:
  struct Living {
    std::mutex mutex;
    std::set<Core*> cores;
    unsigned forks = fork_count();
  };

  // A program that exits without closing has still promised its peers what it sent.
  static Living& living() {
    static std::atomic<Living*> instance = [] {
      std::atexit([] {
        std::lock_guard lock(living().mutex);
        for (Core* core : living().cores) core->take_leave();
      });
      return new Living;
    }();
    // The parent's endpoints are not a forked child's, and its mutex may be held for ever.
    Living* current = instance;
    if (current->forks != fork_count()) instance.compare_exchange_strong(current, new Living);
    return *instance.load();
  }

  Mailbox* mailbox_at(uint32_t number) const {
    auto found = site.mailboxes.find(number);
    return found != site.mailboxes.end() ? found->second : nullptr;
  }

  // Kept out of line, so that an idle pass costs three comparisons.
  [[gnu::noinline]] void run_what_is_due() {
    do {
      // A peer's last notice tells why it left, so it goes before the failures that its leaving caused.
      site.completions.run(!site.notices.empty());
      if (!site.notices.empty()) deliver_notices();
      if (!site.stirred.empty()) pump_links();
    } while (site.completions.any_due());
    if (turnstile.wants_review()) review_sharing();
  }

  void review_sharing() {
    while (!site.engaged.empty() && !site.engaged.first()->engaged()) site.engaged.pop_front();
    uint32_t news = turnstile.news();
    turnstile.review(!site.engaged.empty());
    if (turnstile.news() == news) return;
    for_each_link([](Link& link) {
      if (link.connected()) link.stir();
    });
  }

  void deliver_notices() {
    while (!site.notices.empty()) {
      Site::Notice notice = std::move(site.notices.front());
      site.notices.pop_front();
      if (Mailbox* mailbox = mailbox_at(notice.mailbox)) {
        notice.link ? mailbox->on_notice(notice.link, notice.bytes) : mailbox->on_early();
      }
    }
  }

  void pump_links() {
    while (Link* link = site.stirred.pop_front()) {
      try {
        link->connected() ? link->pump() : switchboard.connect(*link);
      } catch (...) {
        Error error = current_error();
        link->fail(error.fault(), error.what());
      }
    }
    poller.run_chores();
  }

  void report(Status& status) {
    for (const auto& [device, traffic] : site.traffic) status.rails[with_interface(device, host_)] = traffic;
    for_each_link([&](const Link& link) {
      link.outbox().list_undelivered([&](int priority, uint64_t bytes) { status.queues[priority].bytes += bytes; });
    });
    for (const auto& [number, mailbox] : reporting) mailbox->report(status);
    turnstile.report(status);
  }

  void report_unmatched(Link& link) {
    for (const Header& header : link.unmatched()) {
      bool grant = header.kind == Kind::kGrant;
      if (Mailbox* mailbox = mailbox_at(grant ? header.from : header.to)) {
        mailbox->on_unmatched(link, grant ? header.to : header.from, header.key(), header.signature());
      }
    }
  }

  // Closing a socket with unread bytes discards what it has not yet sent, so wait for the acknowledgements.
  void take_leave() noexcept {
    try {
      Time limit = Clock::now() + linger_limit_;
      for (bool waiting = true; waiting;) {
        Driver::Lock lock = driver.lock_within(linger_limit_);
        if (!lock) return;
        waiting = false;
        poller.poll(true);
        for_each_link([&](Link& link) {
          if (!link.worth_lingering() || Clock::now() >= limit) return;
          link.request_acknowledgements();
          link.stir();
          waiting = true;
        });
        if (!waiting) for_each_link([](Link& link) { link.say_goodbye(); });
        driver.flush();
        lock.unlock();
        if (waiting) std::this_thread::sleep_for(std::chrono::milliseconds(1));
      }
    } catch (...) {
      log(LogLevel::kWarn, "cannot close in good order: {}", current_error().what());
    }
  }

  const Host& host_;
  StatusServer status_server_;
  Duration tick_period_;
  Duration linger_limit_;
  Time last_tick_ = Clock::now();
};

Endpoint::Endpoint(const Settings& settings, Host host)
    : settings_(settings), host_(std::move(host)), core_(std::make_unique<Core>(settings_, host_)) {}

Endpoint::~Endpoint() {
  // In a forked child the threads are gone and the state may be half-written.
  if (inherited()) static_cast<void>(core_.release());
}

const Card& Endpoint::card() const { return core_->switchboard.card(); }

Endpoint::Lock Endpoint::lock() {
  if (inherited()) fail_in_child();
  return core_->driver.lock();
}

void Endpoint::poll() {
  if (inherited()) fail_in_child();
  core_->driver.poll();
}

void Endpoint::hand_over() {
  if (inherited()) fail_in_child();
  core_->driver.hand_over();
}

std::shared_ptr<Pinned> Endpoint::pin(const LastingMemory& memory) {
  if (inherited()) fail_in_child();
  if (verbs::Fabric* fabric = core_->switchboard.fabric()) return fabric->memory().pin_lasting(memory);
  if (!memory.on_gpu) return nullptr;
  fail(Fault::kSystem, "GPU memory needs RDMA, and this rank has none: {}", core_->switchboard.why_no_fabric());
}

std::unique_ptr<Flush> Endpoint::flush_gpu_writes(const Link& link, Pinned& memory, const std::byte* address) {
  verbs::Fabric* fabric = core_->switchboard.fabric();
  return fabric != nullptr && memory.on_gpu() ? fabric->flush(link.ports(true), memory, address) : nullptr;
}

uint32_t Endpoint::open(Mailbox& mailbox) {
  core_->site.mailboxes[++core_->last_mailbox] = &mailbox;
  core_->reporting[core_->last_mailbox] = &mailbox;
  return core_->last_mailbox;
}

void Endpoint::close(uint32_t mailbox) {
  core_->reporting.erase(mailbox);
  close_as_failed(mailbox);
}

void Endpoint::close_as_failed(uint32_t mailbox) {
  core_->site.mailboxes.erase(mailbox);
  core_->for_each_link([&](Link& link) { link.purge(mailbox); });
}

std::shared_ptr<Link> Endpoint::link_to(const Card& peer, uint32_t reader) {
  return core_->switchboard.link_to(peer, reader);
}

bool Endpoint::broke(const Link& link) const { return link.failure() != nullptr && !link.peer_leaving(); }
const Error* Endpoint::failure(const Link& link) const { return link.failure(); }
bool Endpoint::hears(const Link& link) const { return link.connected() && !link.silent(); }
bool Endpoint::silent(const Link& link) const { return link.silent(); }
std::string Endpoint::describe(const Link& link) const { return link.describe(); }

// No mailbox has the number 0.
void Endpoint::call_lost_peers() {
  core_->for_each_link([](Link& link) {
    if (!link.connected() && !link.needs_rail()) link.notify(0, {});
  });
}

void Endpoint::post(Link& link, Send& send) { link.post(send); }
void Endpoint::post(Link& link, Receive& receive) { link.post(receive); }

bool Endpoint::holds_early(const Link& link, const Key& key) const { return link.holds_early(key); }

void Endpoint::expect_early(uint32_t mailbox, bool expects) {
  if (expects) {
    core_->site.expectant.insert(mailbox);
  } else {
    core_->site.expectant.erase(mailbox);
  }
}

void Endpoint::cancel(Send& send) {
  if (Link* link = Completions::link_of(send)) link->cancel(send);
}

void Endpoint::cancel(Receive& receive) {
  if (Link* link = Completions::link_of(receive)) link->cancel(receive);
}

void Endpoint::notify(Link& link, uint32_t mailbox, std::span<const std::byte> notice) {
  if (notice.size() > kMaxNoticeBytes) fail(Fault::kInternal, "a notice of {} bytes is too long", notice.size());
  link.notify(mailbox, notice);
}

std::unique_ptr<Doorbell> Endpoint::doorbell(std::function<bool()> look) {
  return std::make_unique<Doorbell>(core_->poller, std::move(look));
}

void Endpoint::flush() { core_->driver.flush(); }
void Endpoint::wait(Lock& lock, const bool& done, Time deadline) { core_->driver.wait(lock, done, deadline); }
void Endpoint::expect_crowding() { core_->driver.expect_crowding(); }
BufferPool& Endpoint::buffers() { return core_->site.buffers; }

}  // namespace sennit::net
