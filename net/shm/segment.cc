#include "net/shm/segment.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include "base/error.h"

namespace sennit::net::shm {
namespace {

constexpr int kSeals = F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL;

}  // namespace

Descriptor Segment::create(size_t bytes) {
  // The limit holds for files in memory too, and the kernel enforces it with a signal that ends the process.
  if (rlimit limit{}; getrlimit(RLIMIT_FSIZE, &limit) == 0 && limit.rlim_cur < bytes) {
    fail(Fault::kSystem, "it needs a file of {} bytes, and the limit is {}; raise it with ulimit -f", bytes,
         limit.rlim_cur);
  }
  Descriptor file = Descriptor::from([] { return memfd_create("sennit", MFD_CLOEXEC | MFD_ALLOW_SEALING); });
  if (!file) fail_system("create shared memory");
  // In pieces, because a signal undoes the whole call, and a timer could do so for ever.
  constexpr size_t kPiece = size_t{64} << 10;
  for (size_t done = 0; done < bytes;) {
    size_t piece = std::min(kPiece, bytes - done);
    if (fallocate(file.get(), 0, static_cast<off_t>(done), static_cast<off_t>(piece)) == 0) {
      done += piece;
    } else if (errno != EINTR) {
      fail_system(text("reserve {} bytes of shared memory", bytes));
    }
  }
  if (fcntl(file.get(), F_ADD_SEALS, kSeals) != 0) fail_system("seal shared memory");
  return file;
}

Segment::Segment(const Descriptor& file, Access access) {
  struct stat status {};
  struct statfs system {};
  int seals = file ? fcntl(file.get(), F_GET_SEALS) : -1;
  if (seals < 0 || (seals & kSeals) != kSeals || fstat(file.get(), &status) != 0) {
    fail(Fault::kSystem, "the peer's shared memory did not arrive; a low ulimit -n can cause that");
  }
  // Huge pages can be sealed too, but a hole in them raises SIGBUS.
  if (fstatfs(file.get(), &system) == 0 && system.f_type == HUGETLBFS_MAGIC) {
    fail(Fault::kSystem, "the peer's shared memory is not sennit's");
  }
  int protection = access == Access::kRead ? PROT_READ : PROT_READ | PROT_WRITE;
  void* mapping = mmap(nullptr, status.st_size, protection, MAP_SHARED, file.get(), 0);
  if (mapping == MAP_FAILED) fail_system("map shared memory");
  data_ = static_cast<std::byte*>(mapping);
  size_ = status.st_size;
  madvise(data_, size_, MADV_DONTFORK);
}

Segment::~Segment() { munmap(data_, size_); }

}  // namespace sennit::net::shm
