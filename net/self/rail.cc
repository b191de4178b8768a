#include "net/self/rail.h"

#include <deque>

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

  void push(const Header& header, const std::byte* payload) override {
    queue_.push_back({header, buffers_.copy_of(payload, header.length)});
    queued_bytes_ += sizeof header + header.length;
  }

  void flush() override {}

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

  Poller& poller_;
  BufferPool& buffers_;
  RailSink* sink_ = nullptr;
  std::deque<Queued> queue_;
  size_t queued_bytes_ = 0;
};

}  // namespace

std::unique_ptr<Rail> make_rail(Poller& poller, BufferPool& buffers) {
  return std::make_unique<SelfRail>(poller, buffers);
}

}  // namespace sennit::net::self
