#include "collectives/servers/session.h"

#include <bit>
#include <cstring>

#include "collectives/plan.h"
#include "net/status/status.h"

namespace sennit::servers {
namespace {

// Far more than the workers' windows allow.
constexpr size_t kMostParts = size_t{1} << 15;
constexpr uint64_t kCreditPerSeat = uint64_t{256} << 10;
constexpr size_t kIdleSums = 16;
// In silence limits. A group that has lost a host, or never arrived, must not keep its place for ever.
constexpr int kPatience = 5;

bool is_same_work(const Order& a, const Order& b) {
  return a.bytes == b.bytes && a.type == b.type && a.op == b.op && a.divisor == b.divisor &&
         a.signature_count == b.signature_count && a.signature_shape == b.signature_shape;
}

bool is_possible(const Order& order, uint32_t hosts) {
  if (order.type >= kDataTypes || order.op >= kReduceOpsWithBitwise || order.divisor == 0) return false;
  auto type = static_cast<DataType>(order.type);
  auto op = static_cast<ReduceOp>(order.op);
  return order.bytes > 0 && order.bytes % size_of(type) == 0 && order.bytes <= kMostPartBytes &&
         server_scratch(hosts, order.bytes) <= kMostScratchPerPart && (op <= ReduceOp::kAvg || !is_float(type)) &&
         (order.divisor == 1 || op == ReduceOp::kAvg);
}

}  // namespace

class Session::Sum final : public Task, public ListNode<> {
 public:
  Session* session = nullptr;
  net::Signature signature;
  uint64_t memory = 0;
  Block block;

  net::Signature signature_for(int /*peer*/, bool /*sending*/) const override { return signature; }
  void on_block_done(Block& /*block*/) override { session->finish(*this); }
  void on_block_failed(const Setback& setback) override {
    session->end(setback.peer < 0 ? LogLevel::kWarn : LogLevel::kInfo, setback.failure.error.what());
  }
};

Session::Session(Engine& engine, const Application& application, std::string origin, Listener& listener)
    : application_(application), origin_(std::move(origin)), listener_(listener), roster_(engine), sums_(kIdleSums) {
  roster_.enrol(std::vector<net::Contact>(size_t{application.hosts} * application.lanes), -1);
  roster_.set_mailbox(engine.endpoint().open(*this));
}

Session::~Session() { end(LogLevel::kInfo, "the server is stopping"); }

uint64_t Session::reservation(const Application& application) {
  uint64_t part = std::min(std::bit_ceil(server_scratch(application.hosts, kMostPartBytes)), kMostScratchPerPart);
  return part + kCreditPerSeat * application.hosts * application.lanes;
}

// The pool rounds up so.
uint64_t Session::memory_of(const Order& order) const {
  return std::bit_ceil(server_scratch(application_.hosts, order.bytes));
}

void Session::on_notice(const std::shared_ptr<net::Link>& link, std::span<const std::byte> notice) {
  Order order;
  if (notice.size() != sizeof order) return end(LogLevel::kWarn, "a notice is damaged");
  std::memcpy(&order, notice.data(), sizeof order);
  if (order.seat >= static_cast<uint32_t>(roster_.size())) return end(LogLevel::kWarn, "a notice is damaged");
  auto seat = static_cast<int>(order.seat);
  if (!roster_.has_used(seat)) {
    roster_.seat(seat, link, order.mailbox);
    ++seated_;
  }
  // Another group may share this link, but not this mailbox.
  if (&roster_.link(seat) != link.get() || roster_.contact(seat).mailbox != order.mailbox) return;
  if (order.kind == Order::Kind::kLeave) return end(LogLevel::kInfo, "it has left");
  if (order.kind != Order::Kind::kSum) return;
  try {
    take(order);
  } catch (...) {
    end(LogLevel::kWarn, current_error().what());
  }
}

void Session::take(const Order& order) {
  if (!is_possible(order, application_.hosts)) fail(Fault::kInvalidArgument, "an order is damaged");
  if (awaited_.size() + ready_.size() >= kMostParts) fail(Fault::kSystem, "it has over {} parts open", kMostParts);
  Name name{order.sequence, order.block, order.seat / application_.hosts};
  auto entry = awaited_.try_emplace(name, Part{order}).first;
  Part& part = entry->second;
  if (!is_same_work(part.order, order)) fail(Fault::kMismatch, "its ranks disagree on a call");
  part.order.priority = std::max(part.order.priority, order.priority);
  if (++part.orders < application_.hosts) return;
  auto first_seat = static_cast<int>(order.seat - order.seat % application_.hosts);
  for (int seat = first_seat; seat < first_seat + static_cast<int>(application_.hosts); ++seat) {
    if (!roster_.has_used(seat)) fail(Fault::kInvalidArgument, "a part was ordered twice");
  }
  ready_[{-int64_t{part.order.priority}, roster_.engine().next_ticket()}] = part.order;
  awaited_.erase(entry);
  listener_.on_change();
}

std::optional<Session::Turn> Session::next_turn() const {
  return ready_.empty() ? std::nullopt : std::optional(ready_.begin()->first);
}

uint64_t Session::next_memory() const { return memory_of(ready_.begin()->second); }

void Session::start_next() {
  auto [turn, order] = *ready_.begin();
  ready_.erase(ready_.begin());
  try {
    Sum& sum = *sums_.take();
    running_.push_back(sum);
    sum.session = this;
    sum.signature = {order.signature_count, order.signature_shape};
    sum.memory = memory_of(order);
    memory_ += sum.memory;
    sum.type = static_cast<DataType>(order.type);
    sum.op = static_cast<ReduceOp>(order.op);
    sum.priority = order.priority;
    sum.throttled = true;
    sum.ticket = turn.second;
    sum.sequence = order.sequence;
    auto hosts = static_cast<int>(application_.hosts);
    int first_seat = static_cast<int>(order.seat) / hosts * hosts;
    build_server_schedule(first_seat, hosts, order.bytes, order.divisor, sum.block.schedule);
    sum.block.start(roster_, sum, order.block);
  } catch (...) {
    end(LogLevel::kWarn, current_error().what());
  }
}

void Session::retire(Sum& sum) {
  memory_ -= std::exchange(sum.memory, 0);
  sum.unlink();
  sums_.give_back(&sum);
}

void Session::finish(Sum& sum) {
  ++parts_done_;
  retire(sum);
  listener_.on_change();
}

void Session::end(LogLevel level, const std::string& why) {
  if (std::exchange(ended_, true)) return;
  log(level, "no longer serving a group of {}, after {} parts: {}", origin_, parts_done_, why);
  awaited_.clear();
  ready_.clear();
  while (Sum* sum = running_.first()) {
    sum->block.cancel();
    retire(*sum);
  }
  roster_.engine().endpoint().close(mailbox());
}

void Session::on_tick(Time now) {
  net::Endpoint& endpoint = roster_.engine().endpoint();
  bool whole = seated_ == static_cast<uint32_t>(roster_.size());
  for (int seat = 0; seat < roster_.size(); ++seat) {
    if (!roster_.has_used(seat)) continue;
    if (const Error* failure = endpoint.failure(roster_.link(seat))) return end(LogLevel::kInfo, failure->what());
    whole &= endpoint.hears(roster_.link(seat));
  }
  if (whole) last_whole_ = now;
  if (now - last_whole_ > kPatience * endpoint.settings().silence_limit()) {
    end(LogLevel::kWarn, "some of its ranks are not heard from");
  }
}

void Session::report(net::Status& status) const {
  for (const auto& [turn, order] : ready_) ++status.queues[order.priority].operations;
  for (const Sum* sum = running_.first(); sum != nullptr; sum = running_.after(*sum)) {
    ++status.queues[sum->priority].operations;
  }
}

}  // namespace sennit::servers
