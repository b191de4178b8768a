#include "cli/variables.h"

#include <unistd.h>

#include "base/error.h"

namespace sennit::cli {

Variables inherited_variables() {
  Variables variables;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    std::string_view line = *entry;
    size_t equals = line.find('=');
    if (equals != std::string_view::npos) variables.emplace(line.substr(0, equals), line.substr(equals + 1));
  }
  return variables;
}

plugin::Lookup lookup_in(const Variables& variables) {
  return [&variables](const char* name) {
    auto found = variables.find(name);
    return found != variables.end() ? found->second.c_str() : nullptr;
  };
}

void put_first(Variables& variables, const std::string& name, std::string_view folder,
               const std::function<bool(std::string_view)>& is_stale) {
  if (folder.find_first_of(name == "LD_LIBRARY_PATH" ? ":;" : ":") != std::string_view::npos) {
    fail(Fault::kInvalidArgument, "{} cannot hold {}; move sennit to a path without ':' or ';'", name, folder);
  }
  // An empty entry means the working folder, so none may be added or lost.
  const std::string& old = variables[name];
  std::string path(folder);
  for (size_t start = 0; !old.empty() && start <= old.size();) {
    size_t end = std::min(old.find(':', start), old.size());
    std::string_view entry = std::string_view(old).substr(start, end - start);
    if (entry != folder && !(is_stale && is_stale(entry))) path.append(":").append(entry);
    start = end + 1;
  }
  variables[name] = path;
}

}  // namespace sennit::cli
