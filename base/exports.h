// What the Python package needs of this layer. These functions may change in any release.
#pragma once

extern "C" {

using sennit_internal_take_field = void (*)(const char* name, const char* value);

// Reads the environment and applies the log level. Gives `take` each field of sennit._settings.Settings as text, or
// only the field "error", with what is wrong.
[[gnu::visibility("default")]] void sennit_internal_read_settings(sennit_internal_take_field take) noexcept;

// `level` is a position in kLogNames, from 1.
[[gnu::visibility("default")]] void sennit_internal_log(int level, const char* line) noexcept;
}
