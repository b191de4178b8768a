#pragma once

#include <csetjmp>
#include <cstddef>
#include <functional>

namespace sennit::test::simulation {

// A function with a stack of its own, which runs only inside `resume`. It must not suspend inside a catch block or
// while it holds a mutex, since all fibers share one thread.
class Fiber {
 public:
  explicit Fiber(std::function<void()> body);
  Fiber(const Fiber&) = delete;
  Fiber& operator=(const Fiber&) = delete;
  ~Fiber();

  // From outside any fiber. Returns when the body suspends or ends.
  void resume();
  // From the body.
  void suspend();
  bool ended() const { return ended_; }

 private:
  static void enter();

  std::function<void()> body_;
  void* stack_;
  bool started_ = false;
  bool ended_ = false;
  // Unlike swapcontext, these switch without a system call.
  std::jmp_buf inside_{};
  std::jmp_buf outside_{};
  const void* outer_stack_ = nullptr;
  size_t outer_stack_bytes_ = 0;
};

}  // namespace sennit::test::simulation
