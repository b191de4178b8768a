#pragma once

#include <functional>
#include <thread>

namespace sennit {

// Starts a named thread that takes no signals, which belong to the program that loaded sennit.
std::thread start_thread(const char* name, std::function<void()> body);

// Tells the core that this is a spin loop.
inline void relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

}  // namespace sennit
