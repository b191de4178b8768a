#include "cli/nccl_site.h"

#include <dlfcn.h>
#include <pwd.h>
#include <unistd.h>

#include <cstdlib>

#include "net/topology/system_files.h"

namespace sennit::cli {
namespace {

// With RTLD_NOLOAD glibc searches as usual, and reports an error only if it finds no library.
bool loader_finds(const char* name) { return dlopen(name, RTLD_LAZY | RTLD_NOLOAD) != nullptr || dlerror() == nullptr; }

// The first value of a name counts, as in NCCL.
void read_settings_file(const std::string& path, Variables& into) {
  for (const std::string& line : net::read_lines(path)) {
    size_t equals = line.find('=');
    if (line.starts_with("NCCL_") && equals != std::string::npos) {
      into.emplace(line.substr(0, equals), line.substr(equals + 1));
    }
  }
}

// NCCL takes the home folder from the user database, whatever HOME says.
std::string users_settings_file(const Variables& variables) {
  std::string named(plugin::value_of(lookup_in(variables), "NCCL_CONF_FILE"));
  if (!named.empty()) return named;
  const passwd* user = getpwuid(getuid());
  return user != nullptr ? std::string(user->pw_dir) + "/.nccl.conf" : "";
}

}  // namespace

Variables read_nccl_files(const Variables& variables) {
  Variables from_files;
  read_settings_file(users_settings_file(variables), from_files);
  read_settings_file("/etc/nccl.conf", from_files);
  return from_files;
}

void apply_nccl_files() {
  for (const auto& [name, value] : read_nccl_files(inherited_variables())) setenv(name.c_str(), value.c_str(), 0);
}

NcclSite survey_nccl_site(const Variables& variables) {
  NcclSite site;
  site.from_files = read_nccl_files(variables);
  Variables seen = variables;
  for (const auto& entry : site.from_files) {
    if (entry.first.starts_with("NCCL_IB_")) seen.insert(entry);
  }
  site.rdma = plugin::survey_rdma(parse_settings(lookup_in(seen)));
  site.has_net_plugin = loader_finds("libnccl-net.so");
  site.has_tuner_plugin = loader_finds("libnccl-tuner.so");
  site.has_env_plugin = loader_finds("libnccl-env.so");
  site.has_profiler_plugin = loader_finds("libnccl-profiler.so");
  return site;
}

}  // namespace sennit::cli
