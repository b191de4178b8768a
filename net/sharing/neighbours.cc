#include "net/sharing/neighbours.h"

#include <linux/sockios.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include <algorithm>
#include <set>

#include "base/error.h"
#include "base/log.h"
#include "net/local_sockets.h"

namespace sennit::net::sharing {
namespace {

constexpr size_t kMostContacts = 256;
// A process that has posted nothing for this long is stopped.
constexpr auto kStale = std::chrono::seconds(1);
// For a caller to introduce itself. One that was only stopped calls again.
constexpr auto kCallerLimit = std::chrono::seconds(10);

// The job needs its descriptors more than this does.
size_t most_contacts() {
  rlimit limit{};
  return getrlimit(RLIMIT_NOFILE, &limit) == 0 ? std::min<rlim_t>(kMostContacts, limit.rlim_cur / 8) : kMostContacts;
}

}  // namespace

Neighbours::Neighbours(Poller& poller, const Introduction& mine, const Board& board)
    : poller_(poller), mine_(mine), board_(board), most_contacts_(most_contacts()) {}

void Neighbours::attend(std::unique_ptr<Venue> venue, Duration period) {
  Attendance& attendance = attendances_.emplace_back();
  attendance.venue = std::move(venue);
  attendance.period = period;
}

bool Neighbours::has_room() const { return contacts_.size() + unclaimed_ < most_contacts_; }

bool Neighbours::knows(uint64_t process) const {
  return process == mine_.process || std::ranges::any_of(contacts_, [&](const Contact& contact) {
           return contact.dialled == process || contact.neighbour.introduction.process == process;
         });
}

// Listening comes first, so that of two processes that start together at least one sees the other.
void Neighbours::visit(Attendance& attendance) {
  Venue& venue = *attendance.venue;
  if (!attendance.listener || !venue.listed()) {
    attendance.listener.reset();
    if (Descriptor socket = venue.listen()) {
      attendance.listener.emplace(poller_, std::move(socket), Watch::Pace::kRare,
                                  [this, &attendance](uint32_t) { accept_caller(attendance); });
    } else if (int code = errno; !std::exchange(attendance.complained, true)) {
      log(LogLevel::kInfo, "other jobs may not find this one (see SENNIT_ARBITER_DIR): {}", describe_errno(code));
    }
  }
  for (uint64_t process : venue.list()) {
    if (has_room() && !knows(process)) converse(venue, venue.dial(process), process);
  }
}

void Neighbours::accept_caller(Attendance& attendance) {
  Watch& listener = *attendance.listener;
  auto take = [&] { return accept4(listener.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC); };
  Descriptor socket = has_room() ? Descriptor::from(take) : Descriptor();
  // Until the next survey, so that neither a flood nor a lack of descriptors keeps this thread busy.
  if (!socket) listener.want(false, false);
  converse(*attendance.venue, std::move(socket), 0);
}

// The listener speaks first. A descriptor in the backlog of a stopped process would count against this user's limit.
void Neighbours::converse(const Venue& venue, Descriptor socket, uint64_t dialled) {
  if (!socket) return;
  Contact& contact = contacts_.emplace_back();
  std::optional<uid_t> user = user_at(socket.get());
  if (!user || !venue.admits(*user)) return;
  contact.dialled = dialled;
  contact.neighbour.user = *user;
  try {
    contact.conversation.emplace(poller_, std::move(socket), [this, &contact](uint32_t) { hear(contact); });
    if (dialled == 0) introduce(contact);
  } catch (const std::exception&) {
    contact.conversation.reset();
  }
}

void Neighbours::introduce(Contact& contact) {
  contact.conversation->send(std::as_bytes(std::span(&mine_, 1)), board_.handout());
}

void Neighbours::hear(Contact& contact) {
  Conversation& conversation = *contact.conversation;
  Neighbour& neighbour = contact.neighbour;
  try {
    if (!neighbour.board) {
      if (!conversation.receive(std::as_writable_bytes(std::span(&neighbour.introduction, 1)))) return;
      if (neighbour.introduction.version != Introduction::kVersion) fail(Fault::kMismatch, "it is of another version");
      neighbour.board = std::make_shared<Board>(conversation.take_attachment());
      if (contact.dialled != 0) introduce(contact);
      return;
    }
    std::byte more{};
    if (!conversation.receive({&more, 1})) return;
  } catch (const Unanswered&) {  // NOLINT(bugprone-empty-catch): it has gone
  } catch (const std::exception& error) {
    log(LogLevel::kDebug, "another job's process is ignored: {}", error.what());
  }
  hang_up(conversation);
}

void Neighbours::hang_up(Conversation& conversation) {
  // A handout that it keeps unread counts against this user's limit too, so it goes on taking up room.
  if (int unread = 0; ioctl(conversation.socket(), SIOCOUTQ, &unread) == 0 && unread > 0) ++unclaimed_;
  conversation.finish();
}

std::vector<const Neighbour*> Neighbours::survey(Time now) {
  for (Contact& contact : contacts_) {
    if (contact.dialled != 0 || contact.neighbour.board || !contact.conversation) continue;
    Conversation& conversation = *contact.conversation;
    if (conversation.open() && now - conversation.started() > kCallerLimit) hang_up(conversation);
  }
  std::erase_if(contacts_, [](const Contact& one) { return !one.conversation || !one.conversation->open(); });
  for (Attendance& attendance : attendances_) {
    if (attendance.listener) attendance.listener->want(true, false);
    if (now < attendance.next_visit) continue;
    attendance.next_visit = now + attendance.period;
    visit(attendance);
  }
  std::vector<const Neighbour*> fresh;
  std::set<uint64_t> seen = {mine_.process};
  for (Contact& contact : contacts_) {
    Neighbour& neighbour = contact.neighbour;
    if (!neighbour.board) continue;
    if (std::optional<Poster> poster = neighbour.board->poster()) neighbour.poster = *poster;
    bool is_fresh = neighbour.poster.written > now - kStale && neighbour.poster.written < now + kStale;
    if (is_fresh && seen.insert(neighbour.introduction.process).second) fresh.push_back(&neighbour);
  }
  return fresh;
}

}  // namespace sennit::net::sharing
