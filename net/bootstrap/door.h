#pragma once

#include <functional>
#include <list>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "net/bootstrap/place.h"
#include "net/bootstrap/protocol.h"

// One question and one answer between a job and a reduction server, in the rendezvous's messages:
//   server  kGreeting, with a nonce if it has a token; or kNotAdmitted
//   job     kProof, if there is a token
//   server  then kProof, or kNotAdmitted
//   job     kJoin, with the question
//   server  kResult, with the answer; or kFailure
namespace sennit::net::bootstrap {

// In the place of a job's name, so that neither end takes a rendezvous for the other.
inline constexpr uint64_t kDoorMark = 0x726f6f642d746e73;
inline constexpr size_t kMostDoorBytes = 4096;

// SENNIT_TOKEN, if it is set.
std::optional<Secret> server_token();

class Door {
 public:
  // Takes a question and the caller's address. What it throws is told to the caller.
  using Answer = std::function<std::string(std::string_view question, const std::string& origin)>;

  // Without a token, only callers of this user on this host are heard.
  Door(Descriptor listener, std::optional<Secret> token, Answer answer);

  // Attends to callers until `stop` becomes readable.
  void attend(int stop);

 private:
  struct Caller {
    Channel channel;
    std::string origin;
    Time give_up;
    uint64_t nonce = 0;  // of the proof that it still owes
    bool answered = false;
  };

  void accept_callers();
  void hear(Caller& caller, const Message& message);

  Descriptor listener_;
  std::optional<Secret> token_;
  Answer answer_;
  std::list<Caller> callers_;  // oldest first
  Time accept_again_;
};

struct Reply {
  std::optional<std::string> answer;
  std::string obstacle;  // if there is none: the cause and the cure
};

// Asks at all places at once, and again where nothing listens yet, for so long once their names are resolved.
// One reply for each.
std::vector<Reply> knock(std::span<const Place> places, const std::optional<Secret>& token, std::string_view question,
                         Duration patience);

}  // namespace sennit::net::bootstrap
