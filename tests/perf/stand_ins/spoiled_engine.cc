// Preloaded, it notes how the engine's all-reduce is called. It can damage a blocking one, or delay the ranks.
#include <dlfcn.h>
#include <unistd.h>

#include <array>
#include <cmath>

#include "sennit.h"
#include "tests/perf/stand_ins/stand_in.h"

sennit_status sennit_all_reduce(sennit_group* group, const void* input, void* output, uint64_t count, sennit_type type,
                                sennit_op op, int priority, sennit_request** request) {
  static auto* const kReal = reinterpret_cast<decltype(&sennit_all_reduce)>(dlsym(RTLD_NEXT, "sennit_all_reduce"));
  stand_in::note(std::string(request == nullptr ? "blocking " : "request ") + std::to_string(count) + " at " +
                 std::to_string(reinterpret_cast<uintptr_t>(output)));
  sennit_status status = kReal(group, input, output, count, type, op, priority, request);
  if (request == nullptr && stand_in::fault_is("wrong")) static_cast<char*>(output)[0] ^= 1;
  // No term of a rounded sum reaches 2, so on two ranks this is just over twice the bound.
  if (request == nullptr && stand_in::fault_is("far")) static_cast<float*>(output)[count - 1] += 0.065F;
  if (request == nullptr && stand_in::fault_is("nan")) static_cast<float*>(output)[count - 1] = NAN;
  constexpr std::array kLateness = {1, 0, 5};  // the first, the mean, the least and the most all differ
  usleep(kLateness.at(sennit_group_rank(group) % 3) * stand_in::setting("STAND_IN_LATE_MS", 0) * 1000);
  return status;
}
