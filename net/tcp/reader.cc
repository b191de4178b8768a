#include "net/tcp/reader.h"

#include <sys/socket.h>

#include <algorithm>
#include <cstring>

namespace sennit::net::tcp {
namespace {

// After a large frame the next is likely large too, and what is staged of it has to be copied again.
constexpr size_t kLookAhead = 8 * sizeof(Header);

}  // namespace

void Reader::work() {
  if (payload_left_ == 0) {
    result_ = recv(socket_.get(), staging_.data() + staged_, staging_.size() - staged_, MSG_DONTWAIT);
  } else {
    std::array<iovec, 2> pieces = {{{sink_->landing() + payload_done_, payload_left_}, {staging_.data(), kLookAhead}}};
    msghdr message{};
    message.msg_iov = pieces.data();
    message.msg_iovlen = pieces.size();
    result_ = recvmsg(socket_.get(), &message, MSG_DONTWAIT);
  }
  if (result_ < 0) result_ = -errno;
}

void Reader::finish() {
  if (!socket_ || result_ == -EAGAIN || result_ == -EINTR) return;
  if (result_ <= 0) {
    return sink_->on_broken(result_ == 0 ? "the peer closed the connection"
                                         : describe_errno(static_cast<int>(-result_)));
  }
  size_t landed = std::min(static_cast<size_t>(result_), payload_left_);
  payload_done_ += landed;
  payload_left_ -= landed;
  staged_ += result_ - landed;
  if (landed > 0 && payload_left_ == 0) sink_->end_frame();
  parse();
}

void Reader::parse() {
  size_t parsed = 0;
  while (socket_ && staged_ - parsed >= sizeof(Header)) {
    Header header;
    std::memcpy(&header, staging_.data() + parsed, sizeof header);
    if (header.has(kPlaced)) return sink_->on_broken("a frame claims a one-sided write");
    writer_.on_acknowledged(header.ack);
    parsed += sizeof header;
    const std::byte* payload = staging_.data() + parsed;
    size_t present = std::min<size_t>(header.length, staged_ - parsed);
    parsed += present;
    if (present == header.length) {
      sink_->on_frame(header, payload);
      continue;
    }
    sink_->begin_frame(header);
    if (!socket_) return;
    std::memcpy(sink_->landing(), payload, present);
    payload_done_ = present;
    payload_left_ = header.length - present;
  }
  staged_ -= parsed;
  std::memmove(staging_.data(), staging_.data() + parsed, staged_);
}

}  // namespace sennit::net::tcp
