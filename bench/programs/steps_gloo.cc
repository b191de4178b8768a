#include <filesystem>

#include "bench/programs/gloo_group.h"
#include "bench/programs/steps.h"

int main(int argc, char** argv) {
  using namespace sennit::bench;
  std::string meeting;
  return run_steps(argc, argv, {{"--meeting", "a new or empty folder that all ranks see", &meeting}}, [&](Place place) {
    std::filesystem::create_directory(meeting);
    return std::make_unique<Unbound>(connect_gloo(place, "eth0", meeting), Algorithm::RING, uint64_t{1} << 20U);
  });
}
