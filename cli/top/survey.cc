#include "cli/top/survey.h"

#include <poll.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <fstream>
#include <set>
#include <tuple>

#include "base/clock.h"
#include "base/error.h"
#include "base/split.h"
#include "net/local_sockets.h"
#include "net/status/server.h"

namespace sennit::cli {
namespace {

constexpr auto kPatience = std::chrono::seconds(2);
constexpr size_t kLongestAnswer = size_t{1} << 20;
constexpr const char* kNoAnswer = "it does not answer; it is stopped, or starved of CPU";

struct Question {
  Sighting sighting;
  Descriptor socket{};
  std::string answer{};
};

// An accepted connection is listed under its listener's name too.
std::set<std::string> list_sockets() {
  std::ifstream table("/proc/net/unix");
  if (!table) fail_system("read /proc/net/unix, which lists the jobs; is /proc mounted?");
  std::string start = text(" @{}", net::kStatusSocketPrefix);
  std::set<std::string> names;
  for (std::string line; std::getline(table, line);) {
    if (size_t at = line.find(start); at != std::string::npos) names.insert(line.substr(at + 2));
  }
  return names;
}

// Nothing if the endpoint has gone or is not what its name says. Anyone can choose such a name.
std::optional<Question> ask(const std::string& name, Survey& survey) {
  std::vector<std::string> parts = split(name.substr(net::kStatusSocketPrefix.size()), "-");
  if (parts.size() != 3) return std::nullopt;
  std::optional<int64_t> user = parse_integer(parts[0]);
  std::optional<int64_t> process = parse_integer(parts[1]);
  if (!user || !process) return std::nullopt;
  if (*user != geteuid() && geteuid() != 0) {
    ++survey.of_other_users;
    return std::nullopt;
  }
  Question question;
  question.sighting.process = *process;
  question.sighting.endpoint = printable(parts[2]);
  question.socket = net::dial_locally(name);
  if (question.socket)
    return net::user_at(question.socket.get()) == user ? std::optional(std::move(question)) : std::nullopt;
  if (errno == ECONNREFUSED) return std::nullopt;
  question.sighting.trouble = errno == EAGAIN ? kNoAnswer : "cannot ask it: " + describe_errno(errno);
  return question;
}

void listen_to(Question& question) {
  std::array<char, 16384> piece{};
  ssize_t got = read(question.socket.get(), piece.data(), piece.size());
  if (got < 0 && (errno == EAGAIN || errno == EINTR)) return;
  if (got > 0) question.answer.append(piece.data(), got);
  if (got <= 0 || question.answer.size() > kLongestAnswer) question.socket.reset();
}

void await_answers(std::vector<Question>& questions) {
  Time deadline = Clock::now() + kPatience;
  for (Time now = Clock::now(); now < deadline; now = Clock::now()) {
    std::vector<pollfd> sockets;
    sockets.reserve(questions.size());
    for (const Question& question : questions) sockets.push_back({question.socket.get(), POLLIN, 0});
    if (std::ranges::all_of(sockets, [](const pollfd& one) { return one.fd < 0; })) return;
    auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline - now);
    if (poll(sockets.data(), sockets.size(), static_cast<int>(left.count())) < 0 && errno != EINTR) {
      fail_system("wait for the jobs' answers");
    }
    for (size_t i = 0; i < sockets.size(); ++i) {
      if (sockets[i].revents != 0) listen_to(questions[i]);
    }
  }
}

// False if the endpoint closed while it was being asked.
bool conclude(Question& question) {
  Sighting& sighting = question.sighting;
  if (question.socket) sighting.trouble = kNoAnswer;
  if (!sighting.trouble.empty()) return true;
  if (question.answer.empty()) return false;
  try {
    sighting.status = net::decode_status(question.answer);
  } catch (const Error& error) {
    sighting.trouble = error.what();
  }
  return true;
}

}  // namespace

Survey survey_host() {
  Survey survey;
  std::vector<Question> questions;
  for (const std::string& name : list_sockets()) {
    if (std::optional<Question> question = ask(name, survey)) questions.push_back(std::move(*question));
  }
  await_answers(questions);
  for (Question& question : questions) {
    if (conclude(question)) survey.sightings.push_back(std::move(question.sighting));
  }
  std::ranges::sort(survey.sightings, {},
                    [](const Sighting& one) { return std::tie(one.status.job, one.process, one.endpoint); });
  return survey;
}

size_t place_of(const net::Status& status) {
  auto own = std::ranges::find_if(status.order, [](const net::Status::Contender& one) { return one.own != 0; });
  return own != status.order.end() ? own - status.order.begin() + 1 : 0;
}

void add_rates(Survey& latest, const Survey& earlier) {
  for (Sighting& now : latest.sightings) {
    auto then = std::ranges::find(earlier.sightings, now.endpoint, &Sighting::endpoint);
    if (then == earlier.sightings.end() || !then->trouble.empty()) continue;
    if (now.status.microseconds <= then->status.microseconds) continue;
    double seconds = static_cast<double>(now.status.microseconds - then->status.microseconds) / 1e6;
    for (const auto& [rail, traffic] : now.status.rails) {
      auto known = then->status.rails.find(rail);
      net::Traffic before = known != then->status.rails.end() ? known->second : net::Traffic();
      now.rates[rail] = {static_cast<double>(traffic.sent - before.sent) / seconds,
                         static_cast<double>(traffic.received - before.received) / seconds};
    }
  }
}

}  // namespace sennit::cli
