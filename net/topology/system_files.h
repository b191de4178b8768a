#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

// Readers for /proc and /sys, where a missing or unreadable file is normal and gives an empty result.
namespace sennit::net {

std::vector<std::string> read_lines(const std::string& path);
std::string read_line(const std::string& path);
std::optional<int64_t> read_integer(const std::string& path);

// The names in a folder, sorted.
std::vector<std::string> list_folder(const std::string& path);

// The path with all links followed.
std::string resolve_path(const std::string& path);

}  // namespace sennit::net
