#pragma once

#include <string>

namespace contract {

// NCCL's logging callback. It prints and keeps each line, and fails the test unless the format is one of the library's
// own constants: a format built at run time could hold a user's text.
void logger(int level, unsigned long flags, const char* file, int line, const char* format, ...);

// True if a line that was logged in this process, or a warning among them, holds the text.
bool logged(const std::string& text);
bool warned(const std::string& text);

}  // namespace contract
