#pragma once

namespace sennit::cli {

// Prints every setting as a job started here would find it. Returns 1 if a value would stop that job, else 0.
int list_settings(bool json);

}  // namespace sennit::cli
