// What the sennit command needs of a reduction server. These functions may change in any release.
#pragma once

#include "sennit.h"

extern "C" {
#pragma GCC visibility push(default)

struct sennit_internal_server;

// The arguments are those of ServerOptions. It serves on threads of its own until it is stopped.
sennit_status sennit_internal_server_start(const char* address, uint16_t port, uint64_t memory, int most_groups,
                                           int speed_mbps, sennit_internal_server** server);

// A line for people, which lasts as long as the server.
const char* sennit_internal_server_describe(const sennit_internal_server* server);

void sennit_internal_server_stop(sennit_internal_server* server);

#pragma GCC visibility pop
}
