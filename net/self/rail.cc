#include "net/self/rail.h"

#include <cstring>
#include <deque>
#include <span>
#include <unordered_map>

namespace sennit::net::self {
namespace {

constexpr size_t kMaxPayload = size_t{256} << 10;

class SelfRail final : public Rail, public Spinner {
 public:
  SelfRail(Poller& poller, BufferPool& buffers) : poller_(poller), buffers_(buffers) {}

  Traits traits() const override { return {.lossless = true, .max_payload = kMaxPayload}; }
  std::string describe() const override { return "its own memory"; }

  void start(RailSink& sink) override {
    sink_ = &sink;
    poller_.add(*this);
  }

  bool ready(size_t /*payload*/) override { return queued_bytes_ < kMaxPayload; }

  void push(const Header& header, const std::byte* payload, const Window& target) override {
    if (header.has(kPlaced)) write(target, header.offset, {payload, header.length});
    queue_.push_back({header, buffers_.copy_of(payload, header.bytes_following())});
    queued_bytes_ += sizeof header + header.length;
  }

  void flush() override {}

  Window expose(std::byte* data, uint64_t bytes) override {
    windows_[++last_key_] = {data, bytes};
    return {.address = last_key_, .ports = 1};
  }
  void withdraw(const Window& window) override { windows_.erase(window.address); }

  void close() override { sink_ = nullptr; }

  bool spin() override {
    if (arm()) return false;
    Queued frame = std::move(queue_.front());
    queue_.pop_front();
    queued_bytes_ -= sizeof frame.header + frame.header.length;
    sink_->on_room();
    sink_->on_frame(frame.header, frame.payload.data());
    return true;
  }

  bool arm() override { return sink_ == nullptr || queue_.empty(); }
  void disarm() override {}

 private:
  struct Queued {
    Header header;
    Buffer payload;
  };

  // A window that was withdrawn belongs to a cancelled receive.
  void write(const Window& target, uint64_t offset, std::span<const std::byte> data) {
    auto found = windows_.find(target.address);
    if (found == windows_.end() || data.empty()) return;
    if (offset + data.size() > found->second.size()) fail(Fault::kInternal, "a write would leave its window");
    std::memcpy(found->second.data() + offset, data.data(), data.size());
  }

  Poller& poller_;
  BufferPool& buffers_;
  RailSink* sink_ = nullptr;
  std::deque<Queued> queue_;
  size_t queued_bytes_ = 0;
  std::unordered_map<uint64_t, std::span<std::byte>> windows_;
  uint64_t last_key_ = 0;
};

}  // namespace

std::unique_ptr<Rail> make_rail(Poller& poller, BufferPool& buffers) {
  return std::make_unique<SelfRail>(poller, buffers);
}

}  // namespace sennit::net::self
