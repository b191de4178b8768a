// What every benchmark program starts with: its flags, its place in the job and its way to fail.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <variant>
#include <vector>

namespace sennit::bench {

struct Flag {
  std::string name;
  std::string help;
  std::variant<bool*, int*, uint64_t*, std::vector<uint64_t>*, std::string*> into;  // uint64_t is a size, such as 64K
};

struct Place {
  int rank = 0;
  int size = 1;
};

// Parses the flags, and runs `body` at the place that RANK and WORLD_SIZE, or mpirun, give. Every program also takes
// --bind, which first ties rank r to the r-th allowed CPU. Returns the exit status.
int run_program(int argc, char** argv, const std::vector<Flag>& flags, const std::function<void(Place)>& body);

// Rank 0 writes one line of results.
void print_result(Place place, const std::string& json);

}  // namespace sennit::bench
