#include "cli/installation.h"

#include "base/error.h"

namespace sennit::cli {
namespace {

std::filesystem::path program() { return std::filesystem::read_symlink("/proc/self/exe"); }

// The folder that holds bin/ and lib/.
std::filesystem::path root() { return program().parent_path().parent_path(); }

std::filesystem::path find_in_lib(const char* name) {
  std::filesystem::path wanted = root() / "lib" / name;
  std::error_code error;
  std::filesystem::path found = std::filesystem::canonical(wanted, error);
  if (error) {
    fail(Fault::kSystem, "{} is missing; run make or install sennit again, and link to {} instead of copying it",
         wanted.string(), program().filename().string());
  }
  return found;
}

}  // namespace

std::filesystem::path library_file() { return find_in_lib("libnccl-net-sennit.so"); }

// An installation has bin/ and lib/ inside the package. A build has a link to the checkout's.
std::filesystem::path python_package() {
  std::error_code error;
  return std::filesystem::exists(root() / "__init__.py", error) ? root() : find_in_lib("sennit-python");
}

}  // namespace sennit::cli
