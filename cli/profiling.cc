#include "cli/profiling.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <tuple>

#include "base/error.h"
#include "cli/predict/profile_file.h"

namespace sennit::cli {
namespace {

namespace fs = std::filesystem;

constexpr long kPidfdOpen = 434;  // on every architecture; older headers lack it

// A slip such as `--profile train.py` must not cost the script.
bool may_replace(const fs::path& path) {
  std::string head(100, '\0');
  std::ifstream file(path);
  file.read(head.data(), std::ssize(head));
  return (file.eof() && file.gcount() == 0) || head.find(text("\"{}\"", kProfileFormat)) != std::string::npos;
}

// As python/sennit/_profile/link.py has it.
bool is_first_rank(const Variables& variables) {
  for (const char* name : {"RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "SLURM_PROCID"}) {
    auto found = variables.find(name);
    if (found != variables.end() && !found->second.empty()) return found->second == "0";
  }
  return true;
}

// Differs once the file has been replaced. Zeros if there is none.
auto identity_of(const std::string& path) {
  struct stat facts {};
  if (stat(path.c_str(), &facts) != 0) facts = {};
  return std::tuple(facts.st_ino, facts.st_mtim.tv_sec, facts.st_mtim.tv_nsec);
}

// So that whoever waits for the end of one of the command's pipes need not wait for this process.
void close_all_but(int first, int second) {
  std::vector<int64_t> open;
  std::error_code error;
  for (const auto& entry : fs::directory_iterator("/proc/self/fd", error)) {
    open.push_back(parse_integer(entry.path().filename().string()).value_or(first));
  }
  for (int64_t number : open) {
    if (number != first && number != second) close(static_cast<int>(number));
  }
}

}  // namespace

std::string checked_profile_path(const std::string& typed) {
  auto refuse = [&](std::string_view cause) {
    fail(Fault::kInvalidArgument, "cannot write the profile to '{}': {}", typed, cause);
  };
  std::error_code error;
  const fs::file_status status = fs::status(typed, error);
  if (!fs::status_known(status)) refuse(error.message());
  if (typed.ends_with('/') || fs::is_directory(status)) refuse("that is a folder; name a file in it");
  if (fs::exists(status) && !fs::is_regular_file(status)) refuse("that is no regular file; name one");
  const fs::path path = fs::weakly_canonical(fs::absolute(typed));
  const std::string folder = path.parent_path().string();
  if (!fs::is_directory(folder, error)) refuse(text("there is no folder {}; make it first", folder));
  if (fs::exists(status) && !may_replace(path))
    refuse("that file is no profile, and would be lost; name another, or remove it");

  // The profile is made under another name and then renamed, so it is the folder that must be writable.
  std::string trial = folder + "/.sennit-XXXXXX";
  const int file = mkostemp(trial.data(), O_CLOEXEC);
  if (file < 0) refuse(text("no file can be made in {} ({}); choose another folder", folder, describe_errno(errno)));
  close(file);
  unlink(trial.c_str());
  return path.string();
}

void say_at_exit_if_unwritten(const std::string& path, const Variables& variables, const std::string& line) {
  if (!is_first_rank(variables)) return;
  const auto before = identity_of(path);
  // Not a Descriptor, which a forked child closes.
  const int command = static_cast<int>(syscall(kPidfdOpen, getpid(), 0));
  if (command < 0) return;
  const pid_t child = fork();
  if (child != 0) {
    if (child > 0) waitpid(child, nullptr, 0);
    close(command);
    return;
  }
  if (fork() != 0) _exit(0);
  close_all_but(command, STDERR_FILENO);
  pollfd ending = {.fd = command, .events = POLLIN, .revents = 0};
  while (poll(&ending, 1, -1) < 0 && errno == EINTR) continue;
  const auto after = identity_of(path);
  if (after == before || std::get<0>(after) == 0) (void)std::fputs(line.c_str(), stderr);
  _exit(0);
}

}  // namespace sennit::cli
