#include "join.h"

#include <cstring>

#include "c_api_internal.h"
#include "errors.h"

namespace sennit::pytorch {
namespace {

constexpr const char* kJoining = "sennit:init_process_group";
constexpr int kMostNamed = 16;

// The all-gather through which ranks learn each other's addresses.
class StoreExchange {
 public:
  StoreExchange(c10d::Store& store, int rank, int size, std::chrono::milliseconds timeout)
      : store_(store), rank_(rank), timeout_(timeout) {
    for (int peer = 0; peer < size; ++peer) keys_.push_back(c10::str("sennit/", peer));
  }

  static int run(void* context, const void* mine, size_t bytes, void* all) {
    auto& self = *static_cast<StoreExchange*>(context);
    try {
      self.trade(static_cast<const uint8_t*>(mine), bytes, static_cast<uint8_t*>(all));
      return 0;
    } catch (const std::exception&) {
      self.error_ = std::current_exception();
      return 1;
    }
  }

  void rethrow() const {
    if (error_) std::rethrow_exception(error_);
  }

  // A later group may use the same keys, and must not find this one's addresses.
  void withdraw() {
    try {
      store_.deleteKey(keys_[rank_]);
    } catch (const std::exception&) {
      // Not every store can delete.
    }
  }

 private:
  void trade(const uint8_t* mine, size_t bytes, uint8_t* all) {
    store_.set(keys_[rank_], std::vector(mine, mine + bytes));
    try {
      store_.wait(keys_, timeout_);
    } catch (const c10::Error& error) {
      raise(SENNIT_TIMED_OUT, kJoining, c10::str(name_absentees(), " did not come: ", error.what_without_backtrace()));
    }
    for (const std::vector<uint8_t>& value : store_.multiGet(keys_)) {
      if (value.size() != bytes)
        raise(SENNIT_MISMATCH, kJoining, "the store holds an address that is not this version's");
      all = std::copy(value.begin(), value.end(), all);
    }
  }

  std::string name_absentees() {
    std::vector<size_t> absent;
    for (size_t peer = 0; peer < keys_.size() && absent.size() < kMostNamed; ++peer) {
      if (!store_.check({keys_[peer]})) absent.push_back(peer);
    }
    return absent.empty() ? "a rank" : c10::str(absent.size() == 1 ? "rank " : "ranks ", c10::Join(", ", absent));
  }

  c10d::Store& store_;
  int rank_;
  std::chrono::milliseconds timeout_;
  std::vector<std::string> keys_;
  std::exception_ptr error_;
};

}  // namespace

std::shared_ptr<sennit_group> join(c10d::Store& store, int rank, int size, std::chrono::milliseconds timeout,
                                   const std::string& gloo_interfaces) {
  StoreExchange exchange(store, rank, size, timeout);
  // Gloo takes whole names, which NCCL's syntax marks with "=".
  std::string interfaces = gloo_interfaces.empty() ? "" : "=" + gloo_interfaces;
  sennit_group* joined = nullptr;
  sennit_status status =
      sennit_internal_init_shared(rank, size, StoreExchange::run, &exchange, interfaces.c_str(), &joined);
  if (status != SENNIT_OK) {
    std::string cause = sennit_last_error();
    exchange.rethrow();
    if (!interfaces.empty() && cause.find("'" + interfaces + "'") != std::string::npos) {
      cause += " (GLOO_SOCKET_IFNAME stands in for NCCL_SOCKET_IFNAME while that is unset)";
    }
    raise(status, kJoining, cause);
  }
  std::shared_ptr<sennit_group> group(joined, sennit_group_destroy);
  // All have read the keys by now. After the barrier all have deleted them, and the store's host may go.
  exchange.withdraw();
  check(sennit_barrier(joined, 0, nullptr), kJoining);
  return group;
}

}  // namespace sennit::pytorch
