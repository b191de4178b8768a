#pragma once

#include <functional>
#include <initializer_list>
#include <string_view>

#include "tests/fuzz/dice.h"

namespace sennit::fuzz {

// Runs `body` on consecutive seeds until one fails. A failure, a crash or a hang prints its seed.
// The seeds start at FUZZ_SEED, or 1. There are `cases` of them, ten times as many under TEST_FULL, and further ones
// until FUZZ_SECONDS have passed.
// Each of `outcomes` must be reached in a hundredth of the cases, which shows that inputs get past the first check.
void run_campaign(size_t cases, std::initializer_list<std::string_view> outcomes,
                  const std::function<void(Dice&)>& body);

// Notes an outcome of the current case. Only for the campaign's own thread.
void reach(std::string_view outcome);

// The program has a network namespace of its own, with only loopback. If the host forbids that, this says why, and
// a test in which sennit may dial must be skipped.
const std::string& why_not_isolated();

// Whether a message has some text, and no control character from the input.
bool is_printable(std::string_view message);

}  // namespace sennit::fuzz
