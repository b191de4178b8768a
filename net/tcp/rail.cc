#include "net/tcp/rail.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/epoll.h>

#include "net/tcp/congestion.h"
#include "net/tcp/reader.h"
#include "net/tcp/sockets.h"
#include "net/tcp/writer.h"

namespace sennit::net::tcp {
namespace {

constexpr size_t kMaxPayload = size_t{256} << 10;
// What the kernel may hold unsent. An urgent frame waits behind this, and one frame.
constexpr int kUnsentLimit = 128 << 10;

class TcpRail final : public Rail {
 public:
  TcpRail(Poller& poller, Descriptor socket)
      : poller_(poller),
        watch_(poller, std::move(socket), Watch::Pace::kEveryPass, [this](uint32_t events) { on_event(events); }),
        writer_(watch_, kMaxPayload),
        reader_(watch_, writer_) {
    int on = 1;
    setsockopt(watch_.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    setsockopt(watch_.get(), IPPROTO_TCP, TCP_NOTSENT_LOWAT, &kUnsentLimit, sizeof kUnsentLimit);
    std::optional<IpAddress> peer = peer_address(watch_.get());
    description_ = peer ? text("tcp ({})", peer->to_string()) : "tcp";
  }

  Traits traits() const override { return {.lossless = false, .max_payload = kMaxPayload}; }
  std::string describe() const override { return description_; }
  std::string device() const override {
    std::optional<IpAddress> own = own_address(watch_.get());
    return own ? text("tcp {}", own->to_string()) : "tcp";
  }

  void start(RailSink& sink) override {
    reader_.start(sink);
    writer_.start(sink);
  }

  bool ready(size_t /*payload*/) override { return writer_.ready(); }
  void push(const Header& header, const std::byte* payload) override { writer_.push(header, payload); }
  void flush() override { poller_.add(writer_); }
  void on_paced() override { leave_pacing_to_the_link(watch_.get()); }
  void stand_by(bool idle) override { watch_.set_pace(idle ? Watch::Pace::kRare : Watch::Pace::kEveryPass); }
  void release_memory() override { writer_.release_memory(); }

  void close() override {
    watch_.release();
    reader_.unlink();
    writer_.unlink();
  }

 private:
  void on_event(uint32_t events) {
    if ((events & ~EPOLLOUT) != 0) poller_.add(reader_);
    if ((events & EPOLLOUT) != 0) poller_.add(writer_);
  }

  Poller& poller_;
  Watch watch_;
  Writer writer_;
  Reader reader_;
  std::string description_;
};

}  // namespace

std::unique_ptr<Rail> make_rail(Poller& poller, Descriptor socket) {
  return std::make_unique<TcpRail>(poller, std::move(socket));
}

}  // namespace sennit::net::tcp
