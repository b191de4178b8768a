#include "collectives/servers/exports.h"

#include "collectives/c_api.h"
#include "collectives/servers/server.h"

struct sennit_internal_server {
  explicit sennit_internal_server(const sennit::servers::ServerOptions& options) : server(options) {}

  sennit::servers::Server server;
  std::string description = server.describe();
};

sennit_status sennit_internal_server_start(const char* address, uint16_t port, uint64_t memory, int most_groups,
                                           int speed_mbps, sennit_internal_server** server) {
  return sennit::c_api::guarded([&] {
    *server = new sennit_internal_server({address, port, memory, most_groups, speed_mbps});
  });
}

const char* sennit_internal_server_describe(const sennit_internal_server* server) {
  return server->description.c_str();
}

void sennit_internal_server_stop(sennit_internal_server* server) { delete server; }
