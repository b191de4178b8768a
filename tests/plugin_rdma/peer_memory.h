#pragma once

namespace sennit::test {

// Whether sennit finds nvidia_peermem in sysfs, whatever this machine has. It starts as absent.
void pretend_peer_memory(bool loaded);

}  // namespace sennit::test
