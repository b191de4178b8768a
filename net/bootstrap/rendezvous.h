#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <vector>

#include "base/settings.h"

namespace sennit::net {

// A process's place in a job.
struct Launch {
  int rank = 0;
  int size = 1;
  int local_rank = 0;
  std::string rendezvous;  // HOST:PORT, where rank 0 listens; unused if size is 1
  std::string job;         // ranks meet only if this is equal
};

// From the variables of torchrun, mpirun or srun, and SENNIT_RENDEZVOUS. With none of them, a job of one rank.
Launch launch_from_environment(const Settings& settings);

// Blocks until every rank has called it, and returns all contributions in rank order; they have equal sizes.
// Throws on every rank that came, naming those that did not, after the start-up limit.
std::vector<std::byte> rendezvous(const Launch& launch, const Settings& settings, std::span<const std::byte> mine);

// Tells the other ranks that this one cannot start, so that their rendezvous throws with this reason. Bounded.
void withdraw(const Launch& launch, const Settings& settings, const std::string& reason);

}  // namespace sennit::net
