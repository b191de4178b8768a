// Bandwidth and latency between two ranks through the plugin's net table, measured as perftest's ib_write_bw and
// ib_write_lat measure them. It demands verbs unless SENNIT_TRANSPORT is set.
#include <algorithm>
#include <array>
#include <cstdlib>
#include <deque>
#include <thread>

#include "base/clock.h"
#include "base/error.h"
#include "bench/programs/buffer.h"
#include "bench/programs/program.h"
#include "perf/via/plugin.h"

namespace sennit::bench {
namespace {

// As many messages as NCCL keeps in flight on a connection.
constexpr int kSlots = 8;
// NCCL's proxy yields too. The plugin's thread may hold the lock on this CPU.
constexpr unsigned kPollsPerYield = 256;

struct Options {
  std::vector<uint64_t> bandwidth_sizes;
  std::vector<uint64_t> latency_sizes;
  int messages = 5000;
  int round_trips = 1000;
  int device = 0;
};

// One end of a connection, with registered slots that messages take in turn.
class Channel {
 public:
  enum class End { kSender, kReceiver };

  Channel(perf::Net& net, End end, void* comm, uint64_t bytes)
      : net_(net), end_(end), comm_(comm), bytes_(bytes), slots_(kSlots * bytes) {
    if (end == End::kSender) slots_.fill(1);
    memory_ = net.register_memory(comm, slots_.data(), kSlots * bytes);
  }
  Channel(const Channel&) = delete;
  Channel& operator=(const Channel&) = delete;
  ~Channel() { net_.deregister_memory(comm_, memory_); }

  // First waits for the oldest message if every slot is taken.
  void post() {
    if (open_.size() == kSlots) finish_oldest();
    void* slot = slots_.data() + posted_++ % kSlots * bytes_ / sizeof(float);
    void* request = nullptr;
    while (request == nullptr) {
      request = end_ == End::kSender ? net_.send(comm_, slot, bytes_, 0, memory_)
                                     : net_.receive(comm_, slot, bytes_, 0, memory_);
    }
    open_.push_back(request);
  }

  void finish_oldest() {
    int moved = 0;
    for (unsigned polls = 1; !net_.test(open_.front(), moved); ++polls) {
      if (polls % kPollsPerYield == 0) std::this_thread::yield();
    }
    open_.pop_front();
  }

  void finish_all() {
    while (!open_.empty()) finish_oldest();
  }

  // Once every slot has been used since the last check.
  void check() {
    if (end_ == End::kReceiver) slots_.check_and_clear(0, slots_.count(), 1);
  }

 private:
  perf::Net& net_;
  End end_;
  void* comm_;
  uint64_t bytes_;
  Buffer slots_;
  void* memory_ = nullptr;
  uint64_t posted_ = 0;
  std::deque<void*> open_;
};

std::array<perf::Handle, 2> swap_handles(const perf::Handle& mine) {
  std::array<perf::Handle, 2> both{};
  sennit_group* group = nullptr;
  perf::check(sennit_init_from_environment(&group));
  sennit_status status = sennit_all_gather(group, mine.data(), both.data(), mine.size(), SENNIT_UINT8, 0, nullptr);
  sennit_group_destroy(group);
  perf::check(status);
  return both;
}

// A connection each way.
class Pair {
 public:
  Pair(Place place, int device) : leads_(place.rank == 0), net_(library_.open_net(/*communicator=*/1)) {
    perf::Handle mine{};
    void* listener = net_->listen(device, mine);
    perf::Handle theirs = swap_handles(mine).at(1 - place.rank);
    while (sender_ == nullptr || receiver_ == nullptr) {
      if (sender_ == nullptr) sender_ = net_->connect(device, theirs);
      if (receiver_ == nullptr) receiver_ = net_->accept(listener);
    }
    net_->close_listen(listener);
  }
  Pair(const Pair&) = delete;
  Pair& operator=(const Pair&) = delete;
  ~Pair() {
    net_->close_send(sender_);
    net_->close_receive(receiver_);
  }

  // Rank 0 streams to rank 1, whose answer ends the time. An untimed stream first brings up the further queue pairs.
  double microseconds_per_message(uint64_t bytes, int messages) {
    Channel data = leads_ ? outgoing(bytes) : incoming(bytes);
    Channel answers = leads_ ? incoming(sizeof(float)) : outgoing(sizeof(float));
    double seconds = 0;
    for (int count : {std::max(kSlots, messages / 4), messages}) {
      pass_one(answers);
      Time start = std::chrono::steady_clock::now();
      for (int message = 0; message < count; ++message) data.post();
      data.finish_all();
      pass_one(answers);
      seconds = to_seconds(std::chrono::steady_clock::now() - start);
      data.check();
    }
    return seconds * 1e6 / messages;
  }

  // Half of the median round trip. Receives are posted ahead, as NCCL posts them.
  double microseconds_one_way(uint64_t bytes, int round_trips) {
    Channel out = outgoing(bytes);
    Channel in = incoming(bytes);
    std::vector<Duration> times;
    times.reserve(round_trips);
    in.post();
    for (int trip = 0; trip < round_trips; ++trip) {
      Time start = std::chrono::steady_clock::now();
      if (leads_) out.post();
      if (trip + 1 < round_trips) in.post();
      in.finish_oldest();
      if (!leads_) out.post();
      times.push_back(std::chrono::steady_clock::now() - start);
    }
    out.finish_all();
    in.check();
    std::ranges::sort(times);
    return to_seconds(times[times.size() / 2]) * 1e6 / 2;
  }

 private:
  Channel outgoing(uint64_t bytes) { return {*net_, Channel::End::kSender, sender_, bytes}; }
  Channel incoming(uint64_t bytes) { return {*net_, Channel::End::kReceiver, receiver_, bytes}; }

  static void pass_one(Channel& channel) {
    channel.post();
    channel.finish_all();
  }

  bool leads_;
  perf::PluginLibrary library_;
  std::unique_ptr<perf::Net> net_;
  void* sender_ = nullptr;
  void* receiver_ = nullptr;
};

void check(Place place, const Options& options) {
  if (place.size != 2) fail(Fault::kInvalidArgument, "there are {} ranks; start 2, one on each host", place.size);
  if (std::min(options.messages, options.round_trips) < kSlots) {
    fail(Fault::kInvalidArgument, "--messages and --round-trips must be at least {}", kSlots);
  }
  for (const auto& sizes : {options.bandwidth_sizes, options.latency_sizes}) {
    for (uint64_t bytes : sizes) {
      if (bytes == 0 || bytes % sizeof(float) != 0 || bytes > uint64_t{1} << 30U) {
        fail(Fault::kInvalidArgument, "the size {} is not a multiple of 4 from 4 to 1G", bytes);
      }
    }
  }
}

void measure(Place place, Options options) {
  check(place, options);
  if (options.bandwidth_sizes.empty() && options.latency_sizes.empty()) {
    options.bandwidth_sizes = {uint64_t{64} << 10U, uint64_t{512} << 10U};
    options.latency_sizes = {8};
  }
  setenv("SENNIT_TRANSPORT", "verbs", /*replace=*/0);  // NOLINT(concurrency-mt-unsafe): no thread has started
  Pair pair(place, options.device);
  for (uint64_t bytes : options.bandwidth_sizes) {
    double us = pair.microseconds_per_message(bytes, options.messages);
    print_result(place, text(R"({{"test": "bandwidth", "bytes": {}, "us": {:.3f}, "gbit_per_s": {:.3f}}})", bytes, us,
                             static_cast<double>(bytes) * 8e-3 / us));
  }
  for (uint64_t bytes : options.latency_sizes) {
    double us = pair.microseconds_one_way(bytes, options.round_trips);
    print_result(place, text(R"({{"test": "latency", "bytes": {}, "us": {:.3f}}})", bytes, us));
  }
}

}  // namespace
}  // namespace sennit::bench

int main(int argc, char** argv) {
  using namespace sennit::bench;
  Options options;
  return run_program(
      argc, argv,
      {{"--bandwidth", "sizes to stream (64K 512K, unless --latency is given)", &options.bandwidth_sizes},
       {"--latency", "sizes to send back and forth (8, unless --bandwidth is given)", &options.latency_sizes},
       {"--messages", "in each stream (5000)", &options.messages},
       {"--round-trips", "for each latency (1000)", &options.round_trips},
       {"--device", "of the plugin's (0)", &options.device}},
      [&](Place place) { measure(place, options); });
}
