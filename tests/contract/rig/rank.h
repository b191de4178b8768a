#pragma once

#include <array>
#include <atomic>
#include <cstring>
#include <vector>

#include "tests/contract/rig/abi.h"

namespace contract {

// One rank's place in the memory that the processes of a job share. It stands in for NCCL's bootstrap.
struct Seat {
  std::atomic<int> process_id;
  std::atomic<uint32_t> rounds;  // exchanges entered
  std::array<Handle, 2> offers;  // by the round's parity: no rank is ever two rounds ahead of another
  std::atomic<bool> died;        // on purpose
  std::atomic<bool> finished;
};
using Board = std::array<Seat, 8>;

// What a test's body knows of its job.
class Rank {
 public:
  Rank(Board& board, int index, int size) : board_(board), index_(index), size_(size) {}

  int index() const { return index_; }
  int size() const { return size_; }

  // Every living rank must call these in the same order.
  std::vector<Handle> gather(const Handle& mine);
  void barrier() { gather(Handle{}); }
  std::vector<uint64_t> gather_numbers(uint64_t mine);
  bool all_agree(uint64_t mine);

  // Kills this process, with no chance to clean up.
  [[noreturn]] void die();

  // Stops all threads of another rank's process, and lets them go on.
  void freeze(int other) const;
  void thaw(int other) const;

 private:
  Board& board_;
  int index_;
  int size_;
};

}  // namespace contract
