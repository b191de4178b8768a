#include "net/connect/conversation.h"

#include <sys/socket.h>

#include <array>
#include <cerrno>
#include <cstring>

namespace sennit::net {
namespace {

// A message of one piece, with room for one descriptor.
struct Parcel {
  Parcel(const std::byte* data, size_t size) : piece{const_cast<std::byte*>(data), size} {
    header.msg_iov = &piece;
    header.msg_iovlen = 1;
  }

  cmsghdr* add_control() {
    header.msg_control = control.data();
    header.msg_controllen = control.size();
    return CMSG_FIRSTHDR(&header);
  }

  iovec piece;
  msghdr header{};
  alignas(cmsghdr) std::array<char, CMSG_LEN(sizeof(int))> control{};
};

}  // namespace

void Conversation::send(std::span<const std::byte> message, int attachment) {
  Parcel parcel(message.data(), message.size());
  if (attachment >= 0) {
    cmsghdr* control = parcel.add_control();
    control->cmsg_len = CMSG_LEN(sizeof attachment);
    control->cmsg_level = SOL_SOCKET;
    control->cmsg_type = SCM_RIGHTS;
    std::memcpy(CMSG_DATA(control), &attachment, sizeof attachment);
  }
  // A fresh socket always has room for a handshake.
  ssize_t sent = sendmsg(socket(), &parcel.header, MSG_NOSIGNAL | MSG_DONTWAIT);
  if (sent != static_cast<ssize_t>(message.size())) throw Unanswered(sent < 0 ? errno : ENOBUFS);
}

bool Conversation::receive(std::span<std::byte> message) {
  Parcel parcel(message.data() + received_, message.size() - received_);
  parcel.add_control();
  ssize_t got = 0;
  Descriptor attached = Descriptor::from([&] {
    got = recvmsg(socket(), &parcel.header, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
    cmsghdr* control = got > 0 ? CMSG_FIRSTHDR(&parcel.header) : nullptr;
    int number = -1;
    if (control != nullptr && control->cmsg_level == SOL_SOCKET && control->cmsg_type == SCM_RIGHTS) {
      std::memcpy(&number, CMSG_DATA(control), sizeof number);
    }
    return number;
  });
  if (got < 0 && (errno == EAGAIN || errno == EINTR)) return false;
  if (got <= 0) throw Unanswered(got < 0 ? errno : ECONNRESET);
  if (attached) attachment_ = std::move(attached);
  received_ += got;
  if (received_ < message.size()) return false;
  received_ = 0;
  return true;
}

}  // namespace sennit::net
