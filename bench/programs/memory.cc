// Prints how far the largest rank's peak resident memory exceeds its two buffers, after all-reduces of --size bytes.
#include <fstream>

#include "bench/programs/buffer.h"
#include "bench/programs/program.h"
#include "bench/programs/sennit_group.h"

namespace sennit::bench {
namespace {

// Counts shared mappings, code and stacks too.
double peak_resident_bytes() {
  std::ifstream status("/proc/self/status");
  double kibibytes = 0;
  for (std::string word; status >> word;) {
    if (word == "VmHWM:" && status >> kibibytes) return kibibytes * 1024;
  }
  fail(Fault::kSystem, "/proc/self/status has no VmHWM");
}

void measure(Place place, uint64_t bytes) {
  Buffer input(bytes);
  Buffer output(bytes);
  input.fill(input_weight(place.rank));
  SennitGroup group;
  group.sum(input.data(), output.data(), input.count());
  group.sum(output.data(), output.data(), output.count());
  output.check_and_clear(0, output.count(), sum_weight(place.size) * place.size);
  double beyond = peak_resident_bytes() - 2 * static_cast<double>(bytes);
  group.maximize(&beyond, 1);
  print_result(place, text(R"({{"bytes_beyond_buffers": {:.0f}}})", beyond));
}

}  // namespace
}  // namespace sennit::bench

int main(int argc, char** argv) {
  using namespace sennit::bench;
  uint64_t bytes = uint64_t{128} << 20U;
  return run_program(argc, argv, {{"--size", "bytes in each buffer", &bytes}},
                     [&](Place place) { measure(place, bytes); });
}
