#pragma once

#include <string>

namespace sennit::test::simulation {

// Replaces what goes to standard error if the process crashes, aborts, is interrupted or is ended by a sanitizer.
void set_last_words(const std::string& words);

}  // namespace sennit::test::simulation
