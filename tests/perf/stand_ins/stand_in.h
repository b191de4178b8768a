#pragma once

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <functional>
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

// "Device" addresses have this bit set, so that a program which touches one directly crashes.
inline constexpr uint64_t kDeviceBit = uint64_t{1} << 55;

inline char* on_host(uint64_t address) { return reinterpret_cast<char*>(address ^ kDeviceBit); }
inline char* on_host(const void* address) { return on_host(reinterpret_cast<uint64_t>(address)); }

}  // namespace stand_in

// From the driver's stand-in to NCCL's.
EXPORTED void stand_in_enqueue(void* stream, std::function<void()> work);
EXPORTED int stand_in_device();
