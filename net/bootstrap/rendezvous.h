#pragma once

#include <cstddef>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "base/descriptor.h"
#include "base/settings.h"

namespace sennit::net {

// A process's place in a job.
struct Launch {
  int rank = 0;
  int size = 1;
  int local_rank = 0;
  std::string rendezvous;  // HOST:PORT, where rank 0 listens; unused if size is 1
  std::string job;         // ranks meet only if this is equal
  // More of HOST:PORT, for launchers that reserve no port or name several addresses. Rank 0 listens at the first
  // that is free, and the others try all.
  std::vector<std::string> alternatives{};
};

// From the variables of torchrun, mpirun or srun, and SENNIT_RENDEZVOUS. With none of them, a job of one rank.
Launch launch_from_environment(const Settings& settings,
                               const std::function<const char*(const char*)>& lookup = environment);

// A process's place among those of its host.
struct LocalPlace {
  int rank = 0;
  int size = 1;

  bool operator==(const LocalPlace&) const = default;
};

inline constexpr int kMostLocalRanks = 1024;

// From the same launchers' variables. Alone on its host, if they are missing or make no sense.
LocalPlace local_place(const std::function<const char*(const char*)>& lookup = environment);

// Blocks until every rank has called it, and returns all contributions in rank order; they have equal sizes.
// Throws on every rank that came, naming those that did not, after the start-up limit.
std::vector<std::byte> rendezvous(const Launch& launch, const Settings& settings, std::span<const std::byte> mine);

// Tells the other ranks that this one cannot start, so that their rendezvous throws with this reason. Bounded, and
// never throws.
void withdraw(const Launch& launch, const Settings& settings, const std::string& reason);

// A rendezvous for ranks on this host. While it lives, the kernel gives its port to no other program that asks for a
// free one. The ranks may be threads or other processes.
class LocalRendezvous {
 public:
  LocalRendezvous();

  // HOST:PORT, as for SENNIT_RENDEZVOUS.
  const std::string& address() const { return address_; }
  Launch launch(int rank, int size) const { return {rank, size, rank, address_, ""}; }

 private:
  Descriptor reservation_;
  std::string address_;
};

}  // namespace sennit::net
