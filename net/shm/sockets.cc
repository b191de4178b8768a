#include "net/shm/sockets.h"

#include <unistd.h>

#include "base/text.h"
#include "net/local_sockets.h"

namespace sennit::net::shm {
namespace {

std::string name_of(uint64_t endpoint) { return text("sennit-{:016x}", endpoint); }

}  // namespace

Descriptor listen(uint64_t endpoint) { return listen_locally(name_of(endpoint)); }
Descriptor dial(uint64_t endpoint) { return dial_locally(name_of(endpoint)); }
bool same_user(int socket) { return user_at(socket) == geteuid(); }

}  // namespace sennit::net::shm
