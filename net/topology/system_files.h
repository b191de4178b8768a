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

// The part of a device's resolved path that ends in a PCI function, or nothing. virtio, USB and sub-function devices
// lie below the function that carries them.
std::string nearest_pci_function(std::string device);

// Of a PCI function's path: its last part, such as 0000:3b:00.0, and its NUMA node or -1.
std::string bus_id_of(const std::string& pci_path);
int numa_node_of(const std::string& pci_path);

}  // namespace sennit::net
