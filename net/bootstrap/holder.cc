#include "net/bootstrap/holder.h"

#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>
#include <netinet/in.h>
#include <unistd.h>

#include <cstring>

#include "net/address.h"

namespace sennit::net::bootstrap {
namespace {

template <class Body>
struct Netlink {
  nlmsghdr header;
  Body body;
};

struct End {
  IpAddress address;
  uint16_t port = 0;  // in network order
};

std::optional<End> end_of(const Descriptor& stream, int (*name)(int, sockaddr*, socklen_t*)) {
  sockaddr_in6 place{};  // both families keep the port at the same offset
  socklen_t length = sizeof place;
  if (name(stream.get(), reinterpret_cast<sockaddr*>(&place), &length) != 0) return std::nullopt;
  std::optional<IpAddress> address = IpAddress::from(reinterpret_cast<sockaddr*>(&place));
  return address ? std::optional(End{*address, place.sin6_port}) : std::nullopt;
}

std::optional<inet_diag_msg> look_up(const End& local, const End& remote) {
  Netlink<inet_diag_req_v2> question{};
  question.header = {sizeof question, SOCK_DIAG_BY_FAMILY, NLM_F_REQUEST, 0, 0};
  question.body.sdiag_family = static_cast<uint8_t>(local.address.family());
  question.body.sdiag_protocol = IPPROTO_TCP;
  question.body.idiag_states = UINT32_MAX;
  question.body.id = {local.port, remote.port, {}, {}, 0, {INET_DIAG_NOCOOKIE, INET_DIAG_NOCOOKIE}};
  std::memcpy(question.body.id.idiag_src, local.address.bytes.data(), local.address.size());
  std::memcpy(question.body.id.idiag_dst, remote.address.bytes.data(), remote.address.size());

  // The kernel answers before the question's call returns.
  Descriptor kernel = Descriptor::from([] { return socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC, NETLINK_SOCK_DIAG); });
  Netlink<inet_diag_msg> answer{};
  bool answered = kernel && send(kernel.get(), &question, sizeof question, 0) == sizeof question &&
                  recv(kernel.get(), &answer, sizeof answer, MSG_DONTWAIT) == sizeof answer;
  return answered && answer.header.nlmsg_type == SOCK_DIAG_BY_FAMILY ? std::optional(answer.body) : std::nullopt;
}

}  // namespace

Holder holder_of_other_end(const Descriptor& stream) {
  std::optional<End> near = end_of(stream, getsockname);
  std::optional<End> far = end_of(stream, getpeername);
  if (!near || !far) return Holder::kUnknown;
  // A kernel that is wrong about this end is not believed about the other.
  std::optional<inet_diag_msg> mine = look_up(*near, *far);
  if (!mine || mine->idiag_inode == 0 || mine->idiag_uid != geteuid()) return Holder::kUnknown;
  std::optional<inet_diag_msg> theirs = look_up(*far, *near);
  if (!theirs) return Holder::kUnknown;
  if (theirs->idiag_inode == 0) return Holder::kNobody;
  return theirs->idiag_uid == geteuid() || theirs->idiag_uid == 0 ? Holder::kThisUser : Holder::kAnotherUser;
}

}  // namespace sennit::net::bootstrap
