#include "plugin/trace/file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <tuple>

#include "base/error.h"

namespace sennit::plugin {
namespace {

// Two bytes of the file serve as locks: every writer shares the first, and the one that is writing holds the second.
constexpr off_t kInUse = 0;
constexpr off_t kWriting = 1;
constexpr std::string_view kEnding = "\n]\n";

// These locks belong to the open file. So they also exclude this process's Python, whose locks belong to the process.
bool set_lock(int file, off_t byte, short kind, int command) {
  struct flock range = {};
  range.l_type = kind;
  range.l_whence = SEEK_SET;
  range.l_start = byte;
  range.l_len = 1;
  while (fcntl(file, command, &range) != 0) {
    if (errno != EINTR) return false;
  }
  return true;
}

class Turn {
 public:
  explicit Turn(int file) : file_(file) {
    if (!set_lock(file_, kWriting, F_WRLCK, F_OFD_SETLKW)) fail_system("lock it");
  }
  Turn(const Turn&) = delete;
  Turn& operator=(const Turn&) = delete;
  ~Turn() { set_lock(file_, kWriting, F_UNLCK, F_OFD_SETLK); }

 private:
  int file_;
};

bool write_at(int file, std::string_view bytes, off_t offset) {
  while (!bytes.empty()) {
    ssize_t written = pwrite(file, bytes.data(), bytes.size(), offset);
    if (written < 0 && errno == EINTR) continue;
    if (written <= 0) return false;
    bytes.remove_prefix(written);
    offset += written;
  }
  return true;
}

struct stat status_of(int file) {
  struct stat status = {};
  if (fstat(file, &status) != 0) fail_system("examine it");
  return status;
}

}  // namespace

void TraceFile::join(const std::string& path) {
  // Not inside `from`, where a disk that hangs would keep the engine from opening any socket.
  int opened = open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC | O_NOCTTY | O_NONBLOCK, 0666);
  if (opened < 0) fail_system("open it");
  file_ = Descriptor::from([&] { return opened; });
  if (!S_ISREG(status_of(file_.get()).st_mode)) fail(Fault::kInvalidArgument, "it is not a regular file");

  Turn turn(file_.get());
  bool alone = set_lock(file_.get(), kInUse, F_WRLCK, F_OFD_SETLK);
  if (!set_lock(file_.get(), kInUse, F_RDLCK, F_OFD_SETLKW)) fail_system("lock it");
  if (alone && ftruncate(file_.get(), 0) != 0) fail_system("empty it");
}

void TraceFile::append(std::string_view elements) {
  if (elements.empty()) return;
  std::string bytes = std::string(elements).append(kEnding);
  Turn turn(file_.get());
  off_t size = status_of(file_.get()).st_size;
  off_t offset = std::max<off_t>(size - std::ssize(kEnding), 0);
  if (offset == 0) bytes.front() = '[';
  if (write_at(file_.get(), bytes, offset)) return;

  int cause = errno;
  std::ignore = ftruncate(file_.get(), size);
  if (offset != 0) write_at(file_.get(), kEnding, offset);
  fail_system("write it", cause);
}

}  // namespace sennit::plugin
