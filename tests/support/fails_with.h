#pragma once

#include <gtest/gtest.h>

#include <functional>
#include <initializer_list>
#include <string_view>

#include "base/error.h"

namespace sennit::test {

// Succeeds if `action` throws an Error of that fault whose text has all the phrases.
inline testing::AssertionResult fails_with(const std::function<void()>& action, Fault fault,
                                           std::initializer_list<std::string_view> phrases) {
  try {
    action();
  } catch (const Error& error) {
    if (error.fault() != fault) {
      return testing::AssertionFailure() << "fault " << static_cast<int>(error.fault()) << ": " << error.what();
    }
    for (std::string_view phrase : phrases) {
      if (std::string_view(error.what()).find(phrase) == std::string_view::npos) {
        return testing::AssertionFailure() << "no '" << phrase << "' in: " << error.what();
      }
    }
    return testing::AssertionSuccess();
  }
  return testing::AssertionFailure() << "nothing was thrown";
}

}  // namespace sennit::test
