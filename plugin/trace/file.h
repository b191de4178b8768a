#pragma once

#include <string>
#include <string_view>

#include "base/descriptor.h"

namespace sennit::plugin {

// A JSON array to which several processes append. python/sennit/_overlap/trace.py follows the same rules, also within
// this process. Closing the file would drop that code's locks, so a process keeps it open to the end.
// Every call throws an Error that holds only the cause.
class TraceFile {
 public:
  // Opens the file, and empties it unless another writer has it. This and `append` wait for whoever is writing.
  void join(const std::string& path);

  // Each element is preceded by ",\n". The array is whole afterwards, also after a failure.
  void append(std::string_view elements);

 private:
  Descriptor file_;
};

}  // namespace sennit::plugin
