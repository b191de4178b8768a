#pragma once

#include <cstdio>
#include <cstdlib>
#include <string>
#include <string_view>

#define EXPORTED extern "C" __attribute__((visibility("default")))

// What the stand-in libraries share. Tests steer them with STAND_IN_ variables and read their notes.
namespace stand_in {

inline long setting(const char* name, long fallback) {
  const char* value = std::getenv(name);
  return value != nullptr ? std::strtol(value, nullptr, 10) : fallback;
}

inline bool fault_is(std::string_view kind) {
  const char* value = std::getenv("STAND_IN_FAULT");
  return value != nullptr && kind == value;
}

inline void note(const std::string& event) {
  static const bool kWanted = setting("STAND_IN_NOTES", 0) != 0;
  if (kWanted) std::fputs(("stand-in: " + event + "\n").c_str(), stderr);
}

}  // namespace stand_in
