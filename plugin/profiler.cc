#include "plugin/profiler.h"

#include <array>
#include <cstdlib>
#include <memory>
#include <random>

#include "base/descriptor.h"
#include "base/log.h"
#include "plugin/entry.h"

namespace sennit::plugin {
namespace {

// NCCL never says that a launch is over, so the oldest is forgotten.
constexpr size_t kMostRecent = 16384;

// Never destroyed: NCCL's threads may still call in while the process exits.
struct Process {
  const unsigned forks = fork_count();
  std::mutex mutex;
  std::atomic<Profiler*> profiler{nullptr};
  Process* parent = nullptr;  // whose locks may be held for ever; kept only so that it is no leak
};

std::atomic<Process*> latest{nullptr};

// Many jobs never destroy their communicators.
void close_at_exit() {
  if (Profiler* profiler = Profiler::running()) guarded("the trace", [&] { profiler->timeline().close(); });
}

Process& this_process() {
  Process* known = latest;
  if (known != nullptr && known->forks == fork_count()) return *known;
  auto fresh = std::make_unique<Process>();
  fresh->parent = known;
  return latest.compare_exchange_strong(known, fresh.get()) ? *fresh.release() : *known;
}

// Even, and far from those of other processes.
Profiler::Ticket first_ticket() { return (Profiler::Ticket{std::random_device()()} + 1) << 30; }

std::optional<size_t> element_bytes(std::string_view type) {
  constexpr std::array<std::pair<std::string_view, size_t>, 6> kEndings = {
      {{"64", 8}, {"32", 4}, {"16", 2}, {"8", 1}, {"e4m3", 1}, {"e5m2", 1}}};
  for (auto [ending, bytes] : kEndings) {
    if (type.ends_with(ending)) return bytes;
  }
  return std::nullopt;
}

std::string name_of(const Launch& launch) {
  std::string name(launch.function);
  if (launch.peer) name += text(" {} {}", launch.function == "Recv" ? "from" : "to", *launch.peer);
  if (!launch.algorithm.empty()) name += text(" {}", launch.algorithm);
  if (!launch.protocol.empty()) name += text("/{}", launch.protocol);
  return name;
}

std::string details_of(const Launch& launch) {
  std::string details = text(R"("count":{},"type":{})", launch.count, json_string(launch.type));
  auto add = [&](const char* key, const auto& value) { details += text(R"(,"{}":{})", key, value); };
  if (std::optional<size_t> bytes = element_bytes(launch.type)) add("bytes", launch.count * *bytes);
  if (!launch.algorithm.empty()) add("algorithm", json_string(launch.algorithm));
  if (!launch.protocol.empty()) add("protocol", json_string(launch.protocol));
  if (launch.channels) add("channels", *launch.channels);
  if (launch.sequence) add("sequence", *launch.sequence);
  if (launch.root) add("root", *launch.root);
  if (launch.peer) add("peer", *launch.peer);
  return details;
}

}  // namespace

void Profiler::start(const std::string& path) {
  Process& process = this_process();
  std::scoped_lock lock(process.mutex);
  if (process.profiler != nullptr) return;
  process.profiler = new Profiler(path);
  if (std::atexit(close_at_exit) != 0) throw std::bad_alloc();
  if (running() != nullptr) log(LogLevel::kInfo, "NCCL's collectives are traced to {}", path);
}

Profiler* Profiler::running() {
  Process* process = latest;
  Profiler* profiler = process != nullptr && process->forks == fork_count() ? process->profiler.load() : nullptr;
  return profiler != nullptr && !profiler->timeline_.closed() ? profiler : nullptr;
}

Profiler::Profiler(const std::string& path)
    : timeline_(path), next_communicator_(first_ticket()), oldest_(first_ticket()) {}

Profiler::Ticket Profiler::add(const Communicator& communicator) {
  std::string title = text("rank {} of {} on {} node{}, {:016x}{}{}", communicator.rank, communicator.ranks,
                           communicator.nodes, communicator.nodes == 1 ? "" : "s", communicator.id,
                           communicator.name.empty() ? "" : " ", communicator.name);
  std::scoped_lock lock(mutex_);
  communicators_[next_communicator_] = {timeline_.add_row("launches: " + title, "nccl_launch"),
                                        timeline_.add_row("network: " + title, "nccl_network")};
  return next_communicator_++;
}

void Profiler::remove(Ticket communicator) {
  {
    std::scoped_lock lock(mutex_);
    communicators_.erase(communicator);
  }
  timeline_.flush();
}

Profiler::Ticket Profiler::launch(Ticket communicator, const Launch& launch) {
  Launched launched{communicator, name_of(launch), details_of(launch), Clock::now()};
  std::scoped_lock lock(mutex_);
  auto rows = communicators_.find(communicator);
  if (rows == communicators_.end()) return 0;
  timeline_.mark(rows->second.launches, launched.name, launched.when, launched.details);
  if (recent_.size() == kMostRecent) {
    recent_.pop_front();
    oldest_ += 2;
  }
  recent_.push_back(std::move(launched));
  return oldest_ + 2 * (recent_.size() - 1);
}

Profiler::Ticket Profiler::begin_transfer(Ticket launch) {
  std::scoped_lock lock(mutex_);
  Launched* launched = find(launch);
  if (launched == nullptr) return 0;
  if (launched->transfers++ == 0) launched->on_network = Clock::now();
  return launch + 1;
}

void Profiler::end_transfer(Ticket transfer) {
  std::scoped_lock lock(mutex_);
  Launched* launched = find(transfer - 1);
  if (launched == nullptr || launched->transfers == 0 || --launched->transfers > 0) return;
  auto rows = communicators_.find(launched->communicator);
  if (rows == communicators_.end()) return;
  auto since_launch = std::chrono::duration_cast<std::chrono::microseconds>(Clock::now() - launched->when);
  timeline_.span(rows->second.network, launched->name, launched->on_network,
                 text(R"({},"since_launch_us":{})", launched->details, since_launch.count()));
}

Profiler::Launched* Profiler::find(Ticket launch) {
  Ticket index = (launch - oldest_) / 2;
  return launch % 2 == 0 && index < recent_.size() ? &recent_[index] : nullptr;
}

}  // namespace sennit::plugin
