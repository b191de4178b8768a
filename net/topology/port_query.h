#pragma once

#include <cstdint>

#include "net/topology/rdma_ports.h"

// What libibverbs says of one port. Errors are worded to follow the port's name.
namespace sennit::net {

struct PortState {
  ibv_port_attr attributes{};
  int speed_mbps = 0;

  bool active() const { return attributes.state == IBV_PORT_ACTIVE; }
  // Drivers from before RoCE name no link layer.
  bool infiniband() const { return attributes.link_layer != IBV_LINK_LAYER_ETHERNET; }
};

// Throws if the device does not answer.
PortState query_port(ibv_context* context, int number);

// Throws, with the cause and the cure, if the port has no address that the settings allow.
PortAddress query_address(ibv_context* context, int number, const PortState& state, const RdmaSettings& settings);

// The nominal speed for libibverbs' codes of a link's width and its lanes' speed; 0 for codes that are unknown.
int link_speed_mbps(uint32_t width_code, uint32_t speed_code);

}  // namespace sennit::net
