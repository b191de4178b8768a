// A fortified longjmp refuses to change stacks.
#undef _FORTIFY_SOURCE

#include "tests/simulation/fiber.h"

#include <sys/mman.h>
#include <ucontext.h>

#include <vector>

#include "base/error.h"

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/common_interface_defs.h>
#endif

namespace sennit::test::simulation {
namespace {

constexpr size_t kStackBytes = size_t{256} << 10;
constexpr size_t kGuardBytes = size_t{64} << 10;

#ifdef __SANITIZE_ADDRESS__
constexpr auto begin_switch = __sanitizer_start_switch_fiber;
constexpr auto end_switch = __sanitizer_finish_switch_fiber;
#else
void begin_switch(void** /*saved*/, const void* /*stack*/, size_t /*bytes*/) {}
void end_switch(void* /*saved*/, const void** /*old_stack*/, size_t* /*old_bytes*/) {}
#endif

std::vector<void*> idle_stacks;
Fiber* starting = nullptr;

void* take_stack() {
  if (!idle_stacks.empty()) {
    void* stack = idle_stacks.back();
    idle_stacks.pop_back();
    return stack;
  }
  void* guard = mmap(nullptr, kGuardBytes + kStackBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (guard == MAP_FAILED || mprotect(guard, kGuardBytes, PROT_NONE) != 0) fail_system("map a fiber's stack");
  return static_cast<std::byte*>(guard) + kGuardBytes;
}

}  // namespace

Fiber::Fiber(std::function<void()> body) : body_(std::move(body)), stack_(take_stack()) {}

Fiber::~Fiber() { idle_stacks.push_back(stack_); }

void Fiber::enter() {
  Fiber& self = *starting;
  end_switch(nullptr, &self.outer_stack_, &self.outer_stack_bytes_);
  self.body_();
  self.ended_ = true;
  begin_switch(nullptr, self.outer_stack_, self.outer_stack_bytes_);
  _longjmp(self.outside_, 1);
}

void Fiber::resume() {
  void* saved = nullptr;
  begin_switch(&saved, stack_, kStackBytes);
  if (_setjmp(outside_) != 0) return end_switch(saved, nullptr, nullptr);
  if (started_) _longjmp(inside_, 1);
  started_ = true;
  starting = this;
  ucontext_t context;
  getcontext(&context);
  context.uc_stack = {.ss_sp = stack_, .ss_flags = 0, .ss_size = kStackBytes};
  context.uc_link = nullptr;
  makecontext(&context, enter, 0);
  setcontext(&context);
}

void Fiber::suspend() {
  void* saved = nullptr;
  begin_switch(&saved, outer_stack_, outer_stack_bytes_);
  if (_setjmp(inside_) == 0) _longjmp(outside_, 1);
  end_switch(saved, &outer_stack_, &outer_stack_bytes_);
}

}  // namespace sennit::test::simulation
