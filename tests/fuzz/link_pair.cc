#include "tests/fuzz/link_pair.h"

#include <gtest/gtest.h>
#include <sanitizer/asan_interface.h>

#include <cstring>

#include "net/topology/rdma_ports.h"
#include "tests/fuzz/campaign.h"

namespace sennit::fuzz {
namespace {

constexpr std::byte kNobodys{0xee};

std::byte filling_of(const net::Key& key) { return static_cast<std::byte>(key.sequence % 128); }

bool all_are(std::span<const std::byte> bytes, std::byte value) {
  return bytes.empty() || (bytes[0] == value && std::memcmp(bytes.data(), bytes.data() + 1, bytes.size() - 1) == 0);
}

net::Card card_of(uint64_t id) {
  net::Card card;
  card.id = id;
  return card;
}

net::Terms terms_of(uint64_t id) { return {id, LinkEnd::kCredit, std::chrono::seconds(1), text("end {}", id)}; }

}  // namespace

Machine::Machine(net::Poller& shared, const std::string& devices) : poller(shared) {
  if (devices.empty()) return;
  settings.rdma.devices = devices;
  settings.rdma.timeout = 0;  // so that only ticks end a wait, and never the clock
  host.rdma_ports = net::find_rdma_ports(settings.rdma, host.why_no_rdma);
  host.own_ports = 1;
  fabric.emplace(settings, host, poller);
}

Loan::Loan(size_t bytes) : all_(bytes + 2 * kMargin, kNobodys) {
  ASAN_POISON_MEMORY_REGION(all_.data(), kMargin);
  ASAN_POISON_MEMORY_REGION(all_.data() + kMargin + bytes, kMargin);
}

Loan::~Loan() {
  if (!given_back_) give_back();
  ASAN_UNPOISON_MEMORY_REGION(all_.data(), all_.size());
  EXPECT_TRUE(all_are(all_, kNobodys)) << "memory was written beside a transfer, or after its end";
}

void Loan::give_back() {
  ASSERT_FALSE(std::exchange(given_back_, true)) << "a transfer ended twice";
  std::memset(bytes().data(), static_cast<int>(kNobodys), bytes().size());
  ASAN_POISON_MEMORY_REGION(all_.data(), all_.size());
}

template <class Base>
void Lent<Base>::on_done() {
  ASSERT_LE(this->size, loan.bytes().size());
  succeeded = true;
  intact = !loan.given_back() && all_are(loan.bytes().first(this->size), filling_of(this->key));
  loan.give_back();
}

template <class Base>
void Lent<Base>::on_failed(const net::Failure& failure) {
  EXPECT_PRED1(is_printable, failure.error.what());
  loan.give_back();
}

template struct Lent<net::Send>;
template struct Lent<net::Receive>;

LinkEnd::LinkEnd(Machine& machine, uint64_t id, uint64_t peer, bool brokers)
    : card_(card_of(id)), home_{machine.settings, machine.host, card_,
                                machine.poller,   nullptr,      "the test gave it none"} {
  site_.mailboxes[kMailbox] = nullptr;
  if (machine.fabric) {
    site_.pinner = &machine.fabric->memory();
    site_.direct_ports = 1;
    if (brokers) home_.fabric = &*machine.fabric;
  }
  link = std::make_shared<net::Link>(site_, card_of(peer), terms_of(id), machine.settings.silence_limit());
  broker_.emplace(home_, *link);
}

LinkEnd::~LinkEnd() {
  for (auto& send : sends) cancel(send);
  for (auto& receive : receives) cancel(receive);
  site_.notices.clear();
  broker_.reset();
  link.reset();
}

void LinkEnd::adopt(std::unique_ptr<net::Rail> rail, uint64_t epoch) {
  link->adopt(std::move(rail), epoch, link->peer(), terms_of(link->peer().id), std::chrono::microseconds(50));
}

Lent<net::Send>& LinkEnd::new_send(uint32_t number, size_t size) {
  Lent<net::Send>& send = sends.emplace_back(size);
  send.key = {kMailbox, kMailbox, number};
  std::memset(send.loan.bytes().data(), static_cast<int>(filling_of(send.key)), size);
  send.data = send.loan.bytes().data();
  send.size = size;
  return send;
}

Lent<net::Receive>& LinkEnd::new_receive(uint32_t number, size_t capacity) {
  Lent<net::Receive>& receive = receives.emplace_back(capacity);
  receive.key = {kMailbox, kMailbox, number};
  receive.data = receive.loan.bytes().data();
  receive.capacity = capacity;
  return receive;
}

void LinkEnd::settle() {
  for (const net::Site::Notice& notice : site_.notices) EXPECT_LE(notice.bytes.size(), net::kMaxNoticeBytes);
  site_.notices.clear();
  try {
    while (site_.stirred.pop_front() != nullptr) link->pump();
  } catch (const Error& error) {
    link->fail(error.fault(), error.what());
  }
  home_.poller.run_chores();
  site_.completions.run(false);
}

void LinkEnd::tick(Duration elapsed) {
  if (home_.fabric != nullptr) home_.fabric->tick(Clock::now());
  broker_->tick(Clock::now(), elapsed);  // NOLINT(bugprone-unchecked-optional-access)
  link->tick(elapsed);
  settle();
}

}  // namespace sennit::fuzz
