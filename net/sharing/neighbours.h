#pragma once

#include <list>
#include <memory>
#include <optional>
#include <vector>

#include "net/connect/conversation.h"
#include "net/sharing/board.h"
#include "net/sharing/venue.h"

namespace sennit::net::sharing {

// What a process says once, with its board attached.
struct Introduction {
  static constexpr uint64_t kVersion = 0x01'73'62'6f'6a'6e'6e'73;  // "snnjobs", then 1

  uint64_t version = kVersion;
  uint64_t process = 0;  // random
  uint64_t job = 0;      // its identity, before any agreement
  uint64_t machine = 0;  // Host::machine_id
  std::array<char, 96> name{};
};

struct Neighbour {
  Introduction introduction;
  uid_t user = 0;
  std::shared_ptr<const Board> board;
  Poster poster;  // the latest that was sound
};

// The other processes of this host that take part. Each is connected by a socket on which nothing follows the
// introductions, and whose end says that it has gone. For one thread, which is the poller's.
class Neighbours {
 public:
  Neighbours(Poller& poller, const Introduction& mine, const Board& board);

  // Listens there, and looks for others at once and then at this period.
  void attend(std::unique_ptr<Venue> venue, Duration period);

  // Those whose posters are fresh, each once. Valid until the next call or poll.
  std::vector<const Neighbour*> survey(Time now);

 private:
  struct Attendance {
    std::unique_ptr<Venue> venue;
    Duration period{};
    Time next_visit;
    std::optional<Watch> listener;
    bool complained = false;
  };

  struct Contact {
    std::optional<Conversation> conversation;
    uint64_t dialled = 0;  // whom; 0 if it called
    Neighbour neighbour;
  };

  bool has_room() const;
  bool knows(uint64_t process) const;
  void visit(Attendance& attendance);
  void accept_caller(Attendance& attendance);
  void converse(const Venue& venue, Descriptor socket, uint64_t dialled);
  void introduce(Contact& contact);
  void hear(Contact& contact);
  void hang_up(Conversation& conversation);

  Poller& poller_;
  Introduction mine_;
  const Board& board_;
  size_t most_contacts_;
  size_t unclaimed_ = 0;
  std::list<Attendance> attendances_;
  std::list<Contact> contacts_;
};

}  // namespace sennit::net::sharing
