#pragma once

// The two cases in which a stream does not keep the system's congestion control. Neither call can fail a stream.
namespace sennit::net::tcp {

// For loopback, which has no congestion, so that pacing only costs time. Call it before the socket connects or
// listens: once BBR has started on a connection, the kernel paces it under any other algorithm too.
void use_plainest_control(int socket);

// For a stream whose bytes in flight sennit bounds itself. On a short path BBR then adds nothing but its probes,
// which hold urgent frames back for tens of milliseconds. Any other algorithm, and BBR on a long path, stays.
void leave_pacing_to_the_link(int socket);

}  // namespace sennit::net::tcp
