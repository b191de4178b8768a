#pragma once

#include <optional>
#include <span>
#include <string>

#include "net/bootstrap/place.h"
#include "net/bootstrap/protocol.h"

// The two sides of the rendezvous. Each returns all contributions in rank order, or throws.
namespace sennit::net::bootstrap {

// How long news of a failure is offered to ranks that have not come yet, and how long a withdrawal is tried.
inline constexpr Duration kFarewell = std::chrono::seconds(10);

// After this long, a waiting rank says once what it waits for.
inline constexpr Duration kSilentWait = std::chrono::seconds(30);

// Rank 0's side.
std::string serve(const Request& request, const Place& place, Descriptor listener);

// The other ranks' side. If rank 0 cannot be reached by the deadline, it returns nothing and says why in `obstacle`.
std::optional<std::string> join(const Request& request, std::span<const Place> places, std::string& obstacle);

}  // namespace sennit::net::bootstrap
