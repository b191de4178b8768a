#pragma once

#include "sennit.h"

// Finds a function of a Library by its declaration.
#define SENNIT_FUNCTION(library, name) (library).find<decltype(name)>(#name)

namespace sennit::cli {

// sennit's library, opened at run time so that the subcommands that do not need it start without it. It is never
// closed. Everything throws on failure.
class Library {
 public:
  Library();

  template <class Function>
  Function* find(const char* name) const {
    return reinterpret_cast<Function*>(symbol(name));
  }

  // Throws the calling thread's last error, unless the status is SENNIT_OK.
  void check(sennit_status status) const;

 private:
  void* symbol(const char* name) const;

  void* handle_;
};

}  // namespace sennit::cli
