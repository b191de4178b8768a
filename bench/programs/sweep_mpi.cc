#define OMPI_SKIP_MPICXX
#include <mpi.h>

#include <exception>

#include "bench/programs/sweep.h"

namespace sennit::bench {
namespace {

// MPI's default error handler ends the job, so no call returns a failure.
class OpenMpi final : public Contender {
 public:
  OpenMpi() { MPI_Init(nullptr, nullptr); }
  ~OpenMpi() override {
    if (std::uncaught_exceptions() == 0) MPI_Finalize();  // it would wait for ranks that have not failed
  }

  void run(const float* input, float* output, uint64_t count) override {
    MPI_Allreduce(input, output, static_cast<int>(count), MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
  }
};

}  // namespace
}  // namespace sennit::bench

int main(int argc, char** argv) {
  using namespace sennit::bench;
  return run_sweep(argc, argv, {}, [](Place) { return std::make_unique<OpenMpi>(); });
}
