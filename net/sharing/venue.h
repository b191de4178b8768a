#pragma once

#include <sys/types.h>

#include <memory>
#include <string>
#include <vector>

#include "base/descriptor.h"

namespace sennit::net::sharing {

// Where processes find each other: each listens under its own number, and dials the others. No call throws for what
// the venue lacks or refuses.
class Venue {
 public:
  virtual ~Venue() = default;

  // Whether the last listener can still be found.
  virtual bool listed() const = 0;
  // Empty on failure, with errno set.
  virtual Descriptor listen() = 0;
  // The numbers of those who seem to listen, this process included.
  virtual std::vector<uint64_t> list() const = 0;
  // Empty on failure.
  virtual Descriptor dial(uint64_t process) const = 0;
  virtual bool admits(uid_t user) const = 0;
};

// Equal for the processes of one container, or of none.
uint64_t container_id();

// For the processes of one user, container and network namespace. Its names are abstract, so it leaves nothing behind.
std::unique_ptr<Venue> private_venue(uint64_t container, uint64_t process);

// For whoever may enter the directory. A listener's socket is removed with the venue, or by the next to dial it.
std::unique_ptr<Venue> shared_venue(std::string directory, uint64_t process);

}  // namespace sennit::net::sharing
