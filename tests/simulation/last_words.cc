#include "tests/simulation/last_words.h"

#include <unistd.h>

#include <array>
#include <csignal>
#include <tuple>

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/common_interface_defs.h>

// UBSan has a library of its own, which knows nothing of ASan's callback.
extern "C" [[gnu::visibility("default")]] const char* __ubsan_default_options() { return "abort_on_error=1"; }
#endif

namespace sennit::test::simulation {
namespace {

std::array<char, 256> last_words;
size_t length = 0;

void speak() { std::ignore = write(STDERR_FILENO, last_words.data(), length); }

void speak_on(int signal) {
  struct sigaction action {};
  action.sa_flags = SA_ONSTACK | SA_RESETHAND;
  action.sa_handler = [](int number) {
    speak();
    raise(number);
  };
  sigaction(signal, &action, nullptr);
}

bool install_handlers() {
  for (int signal : {SIGABRT, SIGILL, SIGINT, SIGTERM}) speak_on(signal);
#ifdef __SANITIZE_ADDRESS__
  __sanitizer_set_death_callback(speak);
#else
  static std::array<char, 64 << 10> spare_stack;  // a fiber may have overrun its own
  stack_t stack{.ss_sp = spare_stack.data(), .ss_flags = 0, .ss_size = spare_stack.size()};
  sigaltstack(&stack, nullptr);
  for (int signal : {SIGSEGV, SIGBUS, SIGFPE}) speak_on(signal);
#endif
  return true;
}

}  // namespace

void set_last_words(const std::string& words) {
  [[maybe_unused]] static const bool kInstalled = install_handlers();
  length = words.copy(last_words.data(), last_words.size());
}

}  // namespace sennit::test::simulation
