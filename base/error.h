#pragma once

#include <cerrno>
#include <stdexcept>
#include <string>
#include <string_view>

#include "base/text.h"

namespace sennit {

// The values equal those of sennit_status.
enum class Fault {
  kInvalidArgument = 1,  // a bad argument or setting; nothing was started
  kMismatch = 2,         // ranks disagree on a call or a setting
  kPeerLost = 3,         // a peer died, left or cannot be reached
  kTimedOut = 4,         // a living peer was later than the user allows
  kAborted = 5,          // someone asked to stop
  kSystem = 6,           // the operating system refused something
  kInternal = 7,         // a broken invariant
};

// The one exception type. Its text names the cause and, where there is one, the cure. The C API and the plugin's
// tables turn it into a status.
class Error : public std::runtime_error {
 public:
  Error(Fault fault, const std::string& message) : std::runtime_error(message), fault_(fault) {}
  Fault fault() const { return fault_; }

 private:
  Fault fault_;
};

template <class... Args>
[[noreturn]] void fail(Fault fault, fmt::format_string<Args...> pattern, Args&&... arguments) {
  throw Error(fault, text(pattern, std::forward<Args>(arguments)...));
}

// The text of an errno value, with the limit to raise where one is the cause.
std::string describe_errno(int code);

// Whether an errno value means a lack of descriptors or memory.
bool is_shortage(int code);

// Throws "cannot <action>: <errno's text>".
[[noreturn]] void fail_system(std::string_view action, int code = errno);

// Inside a catch block: the exception being handled, as an Error.
Error current_error();

}  // namespace sennit
