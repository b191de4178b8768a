// Which NCCL a job would load, and whether that would load sennit.
#include <dlfcn.h>
#include <glob.h>

#include <algorithm>
#include <array>
#include <filesystem>

#include "base/split.h"
#include "base/text.h"
#include "cli/doctor/checks.h"
#include "net/topology/system_files.h"
#include "plugin/policy.h"

namespace sennit::cli {
namespace {

// The newest net table that NCCL knows, by the version that brought it.
constexpr std::array<std::pair<int, int>, 7> kNetTables = {
    {{23000, 12}, {22800, 11}, {22600, 10}, {22400, 9}, {22000, 8}, {21900, 7}, {21300, 6}}};

// PyTorch, TensorFlow and JAX bring their own, which lies beside the first python3 of the PATH.
std::vector<std::string> nccls_of_python() {
  for (const std::string& folder : split(plugin::value_of(environment, "PATH"), ":")) {
    std::error_code ignored;
    if (!std::filesystem::exists(folder + "/python3", ignored)) continue;
    std::string pattern = folder + "/../{,local/}lib/python3*/*-packages/nvidia/nccl/lib/libnccl.so.2";
    glob_t found{};
    glob(pattern.c_str(), GLOB_BRACE, nullptr, &found);
    std::vector<std::string> paths(found.gl_pathv, found.gl_pathv + found.gl_pathc);
    globfree(&found);
    return paths;
  }
  return {};
}

Finding judge_version(int code, const std::string& path) {
  constexpr const char* kSubject = "NCCL version";
  // Before 2.9 the minor version had one digit.
  int major = code < 10000 ? 1000 : 10000;
  std::string found = text("{}.{}.{} in {}", code / major, code % major / 100, code % 100, path);
  const auto* table = std::ranges::find_if(kNetTables, [&](auto entry) { return code >= entry.first; });
  if (table == kNetTables.end()) {
    return {Level::kWarning, kSubject, found + " knows none of sennit's net tables", "use NCCL 2.13 or later"};
  }
  return {Level::kOk, kSubject, text("{} takes sennit's net table v{}", found, table->second)};
}

// Asking for the version starts neither NCCL nor CUDA.
void check_versions(Findings& findings) {
  std::vector<std::string> names = nccls_of_python();
  names.insert(names.begin(), "libnccl.so.2");  // first, or the loader would answer with one that is already open
  std::vector<void*> seen;
  for (const std::string& name : names) {
    void* library = dlopen(name.c_str(), RTLD_LAZY | RTLD_LOCAL);
    void* ask = library != nullptr ? dlsym(library, "ncclGetVersion") : nullptr;
    Dl_info place{};
    int code = 0;
    if (ask == nullptr || std::ranges::count(seen, ask) > 0 || dladdr(ask, &place) == 0) continue;
    seen.push_back(ask);
    reinterpret_cast<int (*)(int*)>(ask)(&code);
    findings.push_back(judge_version(code, net::resolve_path(place.dli_fname)));
  }
  if (seen.empty()) {
    findings.push_back(
        {Level::kOk, "NCCL version", "neither the loader nor python3 has an NCCL; only GPU jobs need one"});
  }
}

// As NCCL does it: the value as written, and then as the last part of a file name.
Finding try_loading(const char* variable, std::string_view kind) {
  constexpr const char* kSubject = "plugin";
  std::string_view value = plugin::value_of(environment, variable);
  std::string name(value.substr(0, value.find(',')));
  void* library = dlopen(name.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr && name.find('/') == std::string::npos &&
      !(name.starts_with("lib") && name.ends_with(".so"))) {
    library = dlopen(text("libnccl-{}-{}.so", kind, name).c_str(), RTLD_NOW | RTLD_LOCAL);
  }
  void* table = library != nullptr ? dlsym(library, "ncclNetPlugin_v6") : nullptr;
  Dl_info place{};
  if (table != nullptr && dladdr(table, &place) != 0) {
    return {Level::kOk, kSubject, text("{}={} loads {}", variable, value, net::resolve_path(place.dli_fname))};
  }
  return {Level::kError, kSubject,
          text("{}={} does not load, and NCCL would not say so: {}", variable, value, dlerror()),
          "put the folder of libnccl-net-sennit.so in LD_LIBRARY_PATH, or start the job with sennit run"};
}

}  // namespace

void check_loading(Findings& findings) {
  check_versions(findings);
  size_t before = findings.size();
  for (auto [variable, kind] : {std::pair("NCCL_NET_PLUGIN", "net"), std::pair("NCCL_ENV_PLUGIN", "env")}) {
    if (plugin::names_sennit(plugin::value_of(environment, variable))) findings.push_back(try_loading(variable, kind));
  }
  if (findings.size() > before) return;
  std::string_view other = plugin::value_of(environment, "NCCL_NET_PLUGIN");
  findings.push_back({Level::kOk, "plugin",
                      other.empty() ? "NCCL is not told of sennit; sennit run does that, or NCCL_NET_PLUGIN=sennit"
                                    : text("NCCL is told of another: NCCL_NET_PLUGIN={}", other)});
}

}  // namespace sennit::cli
