#pragma once

#include <atomic>
#include <cerrno>
#include <chrono>
#include <deque>
#include <mutex>
#include <optional>
#include <set>
#include <unordered_map>

#include "tests/fake_verbs/control.h"

// verbs.h hides these functions behind macros.
#undef ibv_query_port
#undef ibv_reg_mr

// The state behind the fake. One lock guards all of it.
namespace fake_verbs {

using Clock = std::chrono::steady_clock;

struct Card;
struct QueuePair;

// A first-in, first-out queue of fixed capacity, which never allocates while it is used.
template <class Item>
class Ring {
 public:
  explicit Ring(size_t capacity = 0) : items_(capacity) {}
  size_t size() const { return size_; }
  bool empty() const { return size_ == 0; }
  bool full() const { return size_ == items_.size(); }
  Item& operator[](size_t index) {
    size_t at = first_ + index;
    return items_[at < items_.size() ? at : at - items_.size()];
  }
  Item& push() { return (*this)[size_++]; }
  void pop() {
    if (--size_ == 0 || ++first_ == items_.size()) first_ = 0;
  }
  void clear() { first_ = size_ = 0; }

 private:
  std::vector<Item> items_;
  size_t first_ = 0;
  size_t size_ = 0;
};

struct GpuMemory::Pages {
  int descriptor = -1;
  size_t bytes = 0;
  std::byte* forbidden = nullptr;
  std::byte* alias = nullptr;
  std::shared_ptr<const std::atomic<bool>> freed;  // only if the stand-in CUDA driver owns them
  ~Pages();
};

struct UnflushedWrite {
  std::shared_ptr<GpuMemory::Pages> pages;
  std::byte* to = nullptr;
  std::vector<std::byte> bytes;
};

struct Jack : Port {
  Card* card = nullptr;
  int number = 0;
  std::string name;
  bool silent = false;
  bool held = false;
  std::set<const Jack*> cannot_reach;
  std::vector<UnflushedWrite> unflushed;
  uint64_t bytes_sent = 0;
};

struct Card : ibv_device {
  Device model;
  uint64_t guid = 0;
  std::deque<Jack> jacks;
  // As on hardware, numbers are unique only within a card.
  std::unordered_map<uint32_t, QueuePair*> pairs;
  uint32_t next_pair = 0x100;

  Jack* jack(uint32_t number) { return number >= 1 && number <= jacks.size() ? &jacks[number - 1] : nullptr; }
};

// Items behind a descriptor that is readable while there are any.
template <class Item>
struct Events {
  int descriptor = -1;
  std::deque<Item> items;
};

struct Context : verbs_context {
  Card* card = nullptr;
  Events<ibv_async_event> events;
  int children = 0;
};

struct Domain : ibv_pd {
  int children = 0;
};

struct Region : ibv_mr {
  RegionView view;
  std::byte* memory = nullptr;  // where the CPU finds view.address
  std::shared_ptr<GpuMemory::Pages> gpu;
  size_t locked = 0;
  bool stale = false;
};

struct CompletionQueue;

struct Channel : ibv_comp_channel {
  Events<CompletionQueue*> events;
};

struct Completion {
  ibv_wc entry{};
  uint32_t send_slots = 0;  // that polling it frees
};

struct CompletionQueue : ibv_cq {
  enum class Armed { kNo, kSolicited, kAny };
  Ring<Completion> entries;
  Armed armed = Armed::kNo;
  bool overflowed = false;
  int users = 0;
  int64_t unacknowledged = 0;
};

inline constexpr int kMostPieces = 4;
inline constexpr int kMostRequests = 1 << 14;
inline constexpr int kMostCompletions = (1 << 20) - 1;
inline constexpr int kMostReads = 16;

struct Request {
  uint64_t id = 0;
  ibv_wr_opcode opcode{};
  unsigned flags = 0;
  uint32_t immediate = 0;
  uint32_t remote_key = 0;
  uint64_t remote_address = 0;
  uint64_t bytes = 0;
  int piece_count = 0;
  std::array<ibv_sge, kMostPieces> pieces{};
  std::vector<std::byte> copy;  // the payload, if IBV_SEND_INLINE is set
  bool landed = false;
};

// What a packet says of its origin and its goal.
struct Path {
  Jack* from = nullptr;
  uint32_t number = 0;
  ibv_qp_attr given{};
};

struct QueuePair : ibv_qp {
  Path path;
  bool signals_all = false;
  Ring<Request> sends;
  Ring<uint64_t> receives;
  uint32_t send_slots = 0;  // in use
  uint32_t receive_slots = 0;
  uint32_t unreported = 0;  // requests that have ended since the last completion
  int passes = 0;           // through a hold
  int unacknowledged = 0;
  std::optional<Clock::time_point> gives_up;
  ibv_wc_status gives_up_with = IBV_WC_RETRY_EXC_ERR;
  QueuePairView* view = nullptr;

  // Good while `routed` is the fabric's epoch.
  uint64_t routed = 0;
  QueuePair* peer = nullptr;
  bool hears_peer = false;
};

// Held requests that have outlived their queue pair.
struct Strays {
  Path path;
  std::vector<Request> requests;
};

struct Injection {
  int value = 0;
  int skip = 0;
  int times = 0;

  bool strikes() { return times > 0 && skip-- <= 0 && times-- > 0; }
};

struct Fabric {
  std::mutex mutex;
  std::deque<Card> cards;
  Options options;
  std::function<void(const std::string&)> misuse_handler;
  std::set<Context*> contexts;
  std::unordered_map<uint32_t, Region*> regions;  // by local key
  std::vector<std::weak_ptr<GpuMemory::Pages>> gpu_memory;
  std::map<std::string, int> alive;
  uint32_t next_key = 0x1000;
  size_t locked = 0;
  uint64_t epoch = 1;  // rises whenever a route may have changed
  std::vector<Strays> strays;
  bool timer_runs = false;

  std::map<std::string, Injection, std::less<>> failing_calls;
  std::array<Injection, 2> failing_completions{};
  std::map<std::string, uint64_t, std::less<>> calls;
  Counts counts;
  std::deque<QueuePairView> views;

  template <class Visit>
  void each_pair(const Visit& visit) {
    for (Card& card : cards) {
      for (auto& [number, pair] : card.pairs) visit(*pair);
    }
  }
};

// Never destroyed, so that exit handlers may still call the library.
extern Fabric& fabric;
struct Locked : std::lock_guard<std::mutex> {
  Locked() : lock_guard(fabric.mutex) {}
};

inline Context& context_of(ibv_context* context) { return *static_cast<Context*>(verbs_get_ctx(context)); }

// These return the errno, and set it.
int refuse(int error);
int misuse(int error, const std::string& what);
// 0 unless this call is to fail.
int injected(std::string_view call);
// The same, and counts the call.
int enter(std::string_view call);

// devices.cc
void install(Fabric& into, const std::vector<Device>& devices);
ibv_gid parse_gid(const Gid& gid);
void announce(Context& context, const ibv_async_event& event);
int open_event_descriptor();
void count_up(int descriptor);
void count_down(int descriptor);
// Waits, without the lock, until the descriptor is readable. False at once if it is set not to block.
bool await(int descriptor);

// memory.cc: null unless the region lets that domain do this to all of the range.
Region* find_region(uint32_t key, bool remote, const ibv_pd* domain, uint64_t address, uint64_t bytes, unsigned access);

// Makes the port's writes to GPU memory visible.
void flush_gpu_writes(Jack& jack);

// completions.cc
void complete(ibv_cq* cq, const Completion& completion, bool solicited = false);
int poll_cq(ibv_cq* cq, int most, ibv_wc* entries);
int req_notify_cq(ibv_cq* cq, int solicited_only);

// routes.cc
Jack* addressee(const Path& path);
// The queue pair that takes this path's packets just now.
QueuePair* receiver(const Path& path);

// traffic.cc
int post_send(ibv_qp* qp, ibv_send_wr* request, ibv_send_wr** bad);
int post_recv(ibv_qp* qp, ibv_recv_wr* request, ibv_recv_wr** bad);
// Puts it in the error state and flushes its requests.
void stop(QueuePair& pair);
void leave_strays(QueuePair& pair);
// Tries again whatever is waiting, after a change to the fabric.
void reroute();

}  // namespace fake_verbs

#define FAKE_VERBS_EXPORT extern "C" __attribute__((visibility("default")))
