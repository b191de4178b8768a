#include "net/topology/system_files.h"

#include <dirent.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <climits>
#include <cstdlib>
#include <memory>

#include "base/descriptor.h"
#include "base/split.h"
#include "base/text.h"

namespace sennit::net {

std::vector<std::string> read_lines(const std::string& path) {
  Descriptor file = Descriptor::from([&] { return open(path.c_str(), O_RDONLY | O_CLOEXEC); });
  std::string content;
  std::array<char, 4096> buffer{};
  while (file) {
    ssize_t count = read(file.get(), buffer.data(), buffer.size());
    if (count > 0) {
      content.append(buffer.data(), count);
    } else if (count == 0 || errno != EINTR) {
      break;
    }
  }
  return split(content, "\n");
}

std::string read_line(const std::string& path) {
  std::vector<std::string> lines = read_lines(path);
  return lines.empty() ? "" : lines.front();
}

std::optional<int64_t> read_integer(const std::string& path) { return parse_integer(read_line(path)); }

std::vector<std::string> list_folder(const std::string& path) {
  std::vector<std::string> names;
  std::unique_ptr<DIR, int (*)(DIR*)> folder(opendir(path.c_str()), closedir);
  if (!folder) return names;
  while (const dirent* entry = readdir(folder.get())) {
    if (entry->d_name[0] != '.') names.emplace_back(entry->d_name);
  }
  std::ranges::sort(names);
  return names;
}

std::string resolve_path(const std::string& path) {
  std::array<char, PATH_MAX> resolved{};
  return realpath(path.c_str(), resolved.data()) != nullptr ? resolved.data() : "";
}

std::string nearest_pci_function(std::string device) {
  for (; !device.empty(); device.erase(device.rfind('/'))) {
    if (fnmatch("[0-9a-f]*:[0-9a-f][0-9a-f]:[0-1][0-9a-f].[0-7]", bus_id_of(device).c_str(), 0) == 0) break;
  }
  return device;
}

std::string bus_id_of(const std::string& pci_path) { return pci_path.substr(pci_path.rfind('/') + 1); }

int numa_node_of(const std::string& pci_path) {
  return static_cast<int>(read_integer(pci_path + "/numa_node").value_or(-1));
}

}  // namespace sennit::net
