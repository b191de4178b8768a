#pragma once

#include "tests/simulation/job.h"

namespace sennit::test::simulation {

// Asks the running process's endpoint for snapshots, as `sennit top` does, until the endpoint has gone.
void look_on(Job& job, uint64_t endpoint);

}  // namespace sennit::test::simulation
