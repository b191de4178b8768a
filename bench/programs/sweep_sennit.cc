#include "bench/programs/sennit_group.h"
#include "bench/programs/sweep.h"

namespace sennit::bench {
namespace {

class Sennit final : public Contender {
 public:
  void run(const float* input, float* output, uint64_t count) override { group_.sum(input, output, count); }

 private:
  SennitGroup group_;
};

}  // namespace
}  // namespace sennit::bench

int main(int argc, char** argv) {
  using namespace sennit::bench;
  return run_sweep(argc, argv, {}, [](Place) { return std::make_unique<Sennit>(); });
}
