#pragma once

#include <sys/types.h>

#include <optional>
#include <string_view>

#include "base/descriptor.h"

// Non-blocking Unix streams. Their names are abstract, so nothing is left in any file system, and any user of the
// network namespace can connect.
namespace sennit::net {

// Both give an empty descriptor, with errno set, on failure.
Descriptor listen_locally(std::string_view name);
Descriptor dial_locally(std::string_view name);

// The same for a socket in a file system, whose path has at most 107 bytes. It reaches across network namespaces.
Descriptor listen_at_path(std::string_view path);
Descriptor dial_path(std::string_view path);

// Who is at the other end, as the kernel tells it.
std::optional<uid_t> user_at(int socket);

}  // namespace sennit::net
