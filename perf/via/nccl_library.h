#pragma once

#include "perf/via/nccl_abi.h"

// NCCL, opened at run time. Calling one of its functions throws if it fails.
namespace sennit::perf::nccl {

void check(int result, const char* call);

template <class Signature>
struct Function;

template <class... Parameters>
struct Function<int(Parameters...)> {
  const char* name = nullptr;
  int (*unchecked)(Parameters...) = nullptr;

  explicit operator bool() const { return unchecked != nullptr; }
  void operator()(Parameters... arguments) const { check(unchecked(arguments...), name); }
};

struct Library {
#define SENNIT_DECLARE(name, ...) Function<int(__VA_ARGS__)> name{#name};
  SENNIT_NCCL_FUNCTIONS(SENNIT_DECLARE)
  SENNIT_NEWER_NCCL_FUNCTIONS(SENNIT_DECLARE)
#undef SENNIT_DECLARE
  ErrorText* error_text = nullptr;
  LastErrorText* last_error_text = nullptr;
  int version = 0;
};

// Opened on first use, which throws if it is not there.
const Library& library();

// Brackets calls that must be issued together.
template <class Calls>
void group(const Calls& calls) {
  library().ncclGroupStart();
  calls();
  library().ncclGroupEnd();
}

}  // namespace sennit::perf::nccl
