#pragma once

#include <span>

#include "kernels/path.h"

// What every path must pass. The checks do without GoogleTest, so that they also build for another processor.
namespace sennit::kernels::test {

struct Check {
  const char* name;
  void (*run)(const Path&);  // throws on failure
};

std::span<const Check> path_checks();

}  // namespace sennit::kernels::test
