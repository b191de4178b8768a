#pragma once

#include <torch/csrc/utils/pybind.h>
#include <unistd.h>

// What a wait owes to Python.
namespace sennit::pytorch {

inline bool on_main_thread() { return gettid() == getpid(); }

// Lets go of the GIL, if this thread has it.
class WithoutGil {
 public:
  WithoutGil() : saved_(Py_IsInitialized() != 0 && PyGILState_Check() != 0 ? PyEval_SaveThread() : nullptr) {}
  WithoutGil(const WithoutGil&) = delete;
  WithoutGil& operator=(const WithoutGil&) = delete;
  ~WithoutGil() {
    // Python ends a thread that asks for the GIL while it shuts down, and unwinding from here would abort.
    while (Py_IsInitialized() == 0 && !on_main_thread()) pause();
    if (saved_ != nullptr) PyEval_RestoreThread(saved_);
  }

 private:
  PyThreadState* saved_;
};

// Runs the handlers of signals that have come, and throws what they raise: KeyboardInterrupt, for one.
inline void run_signal_handlers() {
  if (!on_main_thread() || Py_IsInitialized() == 0) return;
  pybind11::gil_scoped_acquire gil;
  if (PyErr_CheckSignals() != 0) throw pybind11::error_already_set();
}

}  // namespace sennit::pytorch
