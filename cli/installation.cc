#include "cli/installation.h"

#include "base/error.h"

namespace sennit::cli {
namespace {

std::filesystem::path find_in_lib(const char* name) {
  std::filesystem::path program = std::filesystem::read_symlink("/proc/self/exe");
  std::filesystem::path wanted = program.parent_path().parent_path() / "lib" / name;
  std::error_code error;
  std::filesystem::path found = std::filesystem::canonical(wanted, error);
  if (error) {
    fail(Fault::kSystem, "{} is missing; run make, and link to {} instead of copying it", wanted.string(),
         program.filename().string());
  }
  return found;
}

}  // namespace

std::filesystem::path library_file() { return find_in_lib("libnccl-net-sennit.so"); }

std::filesystem::path python_package() { return find_in_lib("sennit-python"); }

}  // namespace sennit::cli
