#pragma once

namespace sennit::cli {

// Checks this host and prints what it finds. Under a launcher it checks all hosts and compares them, and rank 0
// prints. Returns 1 if any finding is an error, else 0.
int doctor(bool json);

}  // namespace sennit::cli
