#include "net/tcp/writer.h"

#include <sys/socket.h>

#include <algorithm>
#include <array>

namespace sennit::net::tcp {
namespace {

// Copying this much is cheaper than another piece in the system call.
constexpr size_t kCopyUpTo = 1024;

}  // namespace

void Writer::push(const Header& header, const std::byte* payload) {
  append_owned(reinterpret_cast<const std::byte*>(&header), sizeof header);
  if (header.length > kCopyUpTo) {
    pieces_.push_back({payload, 0, header.length, header.number});
  } else {
    append_owned(payload, header.length);
  }
  unsent_ += sizeof header + header.length;
}

void Writer::append_owned(const std::byte* data, size_t size) {
  if (pieces_.empty() || pieces_.back().borrowed != nullptr) pieces_.push_back({nullptr, owned_.size(), 0});
  owned_.insert(owned_.end(), data, data + size);
  pieces_.back().size += size;
}

void Writer::release_memory() {
  if (pieces_.empty()) return;
  std::vector<std::byte> whole;
  whole.reserve(unsent_);
  for (const Piece& piece : pieces_) whole.insert(whole.end(), start_of(piece), start_of(piece) + piece.size);
  owned_ = std::move(whole);
  pieces_ = {{nullptr, 0, owned_.size()}};
}

// This is no proof of a lie: another thread's send may be acknowledged before its finish has run.
void Writer::on_acknowledged(uint32_t frames) {
  auto oldest = std::ranges::find_if(pieces_, [](const Piece& piece) { return piece.borrowed != nullptr; });
  if (oldest != pieces_.end() && static_cast<int32_t>(frames - oldest->frame) >= 0) release_memory();
}

void Writer::work() {
  constexpr int kFlags = MSG_DONTWAIT | MSG_NOSIGNAL;
  if (pieces_.empty()) {
    result_ = 0;
  } else if (pieces_.size() == 1) {
    result_ = send(socket_.get(), start_of(pieces_[0]), pieces_[0].size, kFlags);
  } else {
    std::array<iovec, kMostPieces> vectors;
    for (size_t i = 0; i < pieces_.size(); ++i) {
      vectors[i] = {const_cast<std::byte*>(start_of(pieces_[i])), pieces_[i].size};
    }
    msghdr message{};
    message.msg_iov = vectors.data();
    message.msg_iovlen = pieces_.size();
    result_ = sendmsg(socket_.get(), &message, kFlags);
  }
  if (result_ < 0) result_ = -errno;
}

void Writer::finish() {
  if (!socket_) return;
  if (result_ < 0 && result_ != -EAGAIN && result_ != -EINTR) {
    // The reader reports the break, after it has taken what the peer sent before it.
    stalled_ = true;
    pieces_.clear();
    socket_.want(true, false);
    shutdown(socket_.get(), SHUT_RD);
    return;
  }
  size_t sent = result_ > 0 ? result_ : 0;
  unsent_ -= sent;
  auto piece = pieces_.begin();
  for (; piece != pieces_.end() && piece->size <= sent; ++piece) sent -= piece->size;
  if (piece != pieces_.end()) {
    piece->offset += sent;
    piece->size -= sent;
  }
  pieces_.erase(pieces_.begin(), piece);
  stalled_ = unsent_ > 0;
  socket_.want(true, !pieces_.empty());
  if (stalled_) return;
  owned_.clear();
  sink_->on_room();
}

}  // namespace sennit::net::tcp
