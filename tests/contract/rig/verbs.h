#pragma once

#include <cstdlib>
#include <type_traits>

namespace contract {

// With TEST_VERBS=1 every rank uses verbs. That is meant for Soft-RoCE under emulation, which moves some 25 MB/s and
// pins all that is registered, so sizes and counts shrink and deadlines grow.
inline bool over_verbs() { return std::getenv("TEST_VERBS") != nullptr; }

template <class T>
T scaled(T usual, std::type_identity_t<T> for_verbs) {
  return over_verbs() ? for_verbs : usual;
}

}  // namespace contract
