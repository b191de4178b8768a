// Compiled once for each program.
#include "perf/program.h"

#ifndef PERF_COLLECTIVE
#define PERF_COLLECTIVE "all_reduce"
#endif

int main(int argc, char** argv) {
  return sennit::perf::run_program(PERF_COLLECTIVE, {argv, static_cast<size_t>(argc)});
}
