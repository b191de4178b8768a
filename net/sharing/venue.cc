#include "net/sharing/venue.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <charconv>

#include "base/hash.h"
#include "base/text.h"
#include "net/local_sockets.h"
#include "net/topology/system_files.h"

namespace sennit::net::sharing {
namespace {

constexpr size_t kDigits = 16;

std::string name_of(std::string_view prefix, uint64_t process) { return text("{}{:016x}", prefix, process); }

// The numbers in those texts that end in the prefix and a number.
std::vector<uint64_t> numbers_in(const std::vector<std::string>& texts, std::string_view prefix) {
  std::vector<uint64_t> numbers;
  for (std::string_view one : texts) {
    if (one.size() < kDigits || !one.substr(0, one.size() - kDigits).ends_with(prefix)) continue;
    uint64_t number = 0;
    if (std::from_chars(one.end() - kDigits, one.end(), number, 16).ptr == one.end()) numbers.push_back(number);
  }
  return numbers;
}

class PrivateVenue final : public Venue {
 public:
  PrivateVenue(uint64_t container, uint64_t process)
      : prefix_(text("sennit-jobs-{}-{:016x}-", geteuid(), container)), process_(process) {}

  bool listed() const override { return true; }
  Descriptor listen() override { return listen_locally(name_of(prefix_, process_)); }
  std::vector<uint64_t> list() const override { return numbers_in(read_lines("/proc/thread-self/net/unix"), prefix_); }
  Descriptor dial(uint64_t process) const override { return dial_locally(name_of(prefix_, process)); }
  bool admits(uid_t user) const override { return user == geteuid(); }

 private:
  std::string prefix_;
  uint64_t process_;
};

// A file, held without following a link, so that nobody can swap it between a look and its use. Its path is short
// enough for a socket's address, however long the real one is.
class HeldFile {
 public:
  HeldFile(const std::string& path, int flags) {
    // A file system may block, which Descriptor::from must not.
    int number = open(path.c_str(), O_PATH | O_CLOEXEC | flags);
    file_ = Descriptor::from([&] { return number; });
    if (file_ && fstat(file_.get(), &status_) != 0) file_.reset();
  }

  explicit operator bool() const { return static_cast<bool>(file_); }
  bool is_socket() const { return file_ && S_ISSOCK(status_.st_mode); }
  bool is_own_socket() const { return is_socket() && status_.st_uid == geteuid() && status_.st_nlink == 1; }
  ino_t inode() const { return status_.st_ino; }
  std::string path() const { return text("/proc/thread-self/fd/{}", file_.get()); }

 private:
  Descriptor file_;
  struct stat status_ {};
};

class SharedVenue final : public Venue {
 public:
  SharedVenue(std::string directory, uint64_t process) : directory_(std::move(directory)), process_(process) {}
  ~SharedVenue() override { unlink(path_of(process_).c_str()); }

  bool listed() const override {
    HeldFile file(path_of(process_), O_NOFOLLOW);
    return file.is_own_socket() && file.inode() == inode_;
  }

  Descriptor listen() override {
    HeldFile folder(directory_, O_DIRECTORY);
    if (!folder) return {};
    std::string path = text("{}/{}", folder.path(), name_of(kPrefix, process_));
    unlink(path.c_str());
    Descriptor listener = listen_at_path(path);
    if (!listener) return {};
    // The directory's permissions say who takes part, whatever the umask.
    HeldFile file(path, O_NOFOLLOW);
    if (file.is_own_socket()) chmod(file.path().c_str(), 0666);
    inode_ = file.inode();
    return listener;
  }

  std::vector<uint64_t> list() const override { return numbers_in(list_folder(directory_), kPrefix); }

  Descriptor dial(uint64_t process) const override {
    HeldFile file(path_of(process), O_NOFOLLOW);
    if (!file.is_socket()) return {};
    Descriptor socket = dial_path(file.path());
    if (!socket && errno == ECONNREFUSED) unlink(path_of(process).c_str());
    return socket;
  }

  bool admits(uid_t /*user*/) const override { return true; }

 private:
  static constexpr std::string_view kPrefix = "sennit-job-";

  std::string path_of(uint64_t process) const { return text("{}/{}", directory_, name_of(kPrefix, process)); }

  std::string directory_;
  uint64_t process_;
  ino_t inode_ = 0;
};

}  // namespace

// Containers may share the host's network, and even its process ids, but not its root. Mount namespaces say too little:
// Slurm and `ip netns exec` give one to every job.
uint64_t container_id() {
  std::string marks;
  for (const char* path : {"/", "/proc/thread-self/ns/pid"}) {
    struct stat status {};
    if (stat(path, &status) == 0) marks += text("{} {} ", status.st_dev, status.st_ino);
  }
  return stable_hash(marks);
}

std::unique_ptr<Venue> private_venue(uint64_t container, uint64_t process) {
  return std::make_unique<PrivateVenue>(container, process);
}

std::unique_ptr<Venue> shared_venue(std::string directory, uint64_t process) {
  return std::make_unique<SharedVenue>(std::move(directory), process);
}

}  // namespace sennit::net::sharing
