#include "tests/contract/rig/rank.h"

#include <algorithm>
#include <csignal>
#include <fstream>

#include "tests/contract/rig/wait.h"

namespace contract {

std::vector<Handle> Rank::gather(const Handle& mine) {
  Seat& own = board_.at(index_);
  uint32_t round = own.rounds + 1;
  own.offers.at(round % 2) = mine;
  own.rounds = round;
  std::vector<Handle> offers;
  for (int other = 0; other < size_; ++other) {
    Seat& seat = board_.at(other);
    eventually("another rank to reach the same step", [&] { return seat.rounds >= round || seat.died; });
    offers.push_back(seat.offers.at(round % 2));
  }
  return offers;
}

std::vector<uint64_t> Rank::gather_numbers(uint64_t mine) {
  Handle offer{};
  std::memcpy(offer.data(), &mine, sizeof mine);
  std::vector<uint64_t> numbers;
  for (const Handle& theirs : gather(offer)) numbers.push_back(read_at<uint64_t>(theirs.data(), 0));
  return numbers;
}

bool Rank::all_agree(uint64_t mine) { return std::ranges::count(gather_numbers(mine), mine) == size_; }

void Rank::die() {
  board_.at(index_).died = true;
  std::raise(SIGKILL);
  abandon("survived SIGKILL");
}

void Rank::freeze(int other) const {
  int process = board_.at(other).process_id;
  if (process <= 0 || kill(process, SIGSTOP) != 0) abandon("cannot stop a rank");
  eventually("a rank to stop", [&] {
    std::string status;
    std::getline(std::ifstream("/proc/" + std::to_string(process) + "/stat"), status);
    return status.find(") T ") != std::string::npos;
  });
}

void Rank::thaw(int other) const {
  int process = board_.at(other).process_id;
  if (process <= 0 || kill(process, SIGCONT) != 0) abandon("cannot continue a rank");
}

}  // namespace contract
