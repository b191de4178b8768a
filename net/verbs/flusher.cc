#include "net/verbs/flusher.h"

#include <algorithm>
#include <atomic>

#include "base/log.h"

namespace sennit::net::verbs {
namespace {

constexpr uint32_t kDepth = kMostRequests - 1;
// Far beyond the time after which PCI Express itself gives up on a request.
constexpr auto kLongestWrite = std::chrono::milliseconds(500);

}  // namespace

Flusher::Flusher(const Port& port, CompletionQueue& queue, const Path& to_itself, const RdmaSettings& settings)
    : sink_(port, 1), seat_(queue, *this), pair_(port, seat_.queue(), kDepth, 1, to_itself.partition_index) {
  pair_.connect(to_itself, pair_.address(), ServiceClass::of(settings), settings);
}

std::optional<uint64_t> Flusher::read(const std::byte* address, uint32_t key) {
  if (posted_ - *completed_ == kDepth) return std::nullopt;
  ibv_sge piece{reinterpret_cast<uintptr_t>(sink_.data()), 1, sink_.keys().local};
  ibv_send_wr request{};
  request.wr_id = seat_.request_id(0);
  request.sg_list = &piece;
  request.num_sge = 1;
  request.opcode = IBV_WR_RDMA_READ;
  request.send_flags = IBV_SEND_SIGNALED;
  request.wr.rdma.remote_addr = reinterpret_cast<uintptr_t>(address);
  request.wr.rdma.rkey = key;
  ibv_send_wr* refused = nullptr;
  broken_ |= ibv_post_send(pair_.get(), &request, &refused) != 0;
  return broken_ ? std::nullopt : std::optional(++posted_);
}

void Flusher::on_failure(const std::string& reason) {
  // It is no fault if the memory of an abandoned flush was released. Whoever still waits will warn.
  if (!std::exchange(broken_, true)) log(LogLevel::kInfo, "a read from the GPU failed: {}", reason);
}

bool ReadsOrTime::done() const {
  bool all_read = std::ranges::all_of(reads_, [](const auto& read) { return *read.first >= read.second; });
  if (all_read && !only_time_) return true;
  if (Clock::now() - started_ < kLongestWrite) return false;
  warn_of_slow_flush("an RDMA port did not complete a read from it");
  return true;
}

void warn_of_slow_flush(const std::string& reason) {
  static std::atomic<bool> warned{false};
  if (warned.exchange(true)) return;
  log(LogLevel::kWarn, "a flush to the GPU waits half a second: {}. If this goes on, set NCCL_NET_GDR_LEVEL=LOC",
      reason);
}

}  // namespace sennit::net::verbs
