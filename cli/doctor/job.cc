#include "cli/doctor/job.h"

#include <dlfcn.h>

#include <algorithm>
#include <cstdlib>

#include "base/error.h"
#include "cli/installation.h"

#define SENNIT_FUNCTION(name) find<decltype(name)>(#name)

namespace sennit::cli {

template <class Function>
Function* Job::find(const char* name) const {
  void* function = dlsym(library_, name);
  if (function == nullptr) fail(Fault::kSystem, "sennit's library lacks {}; build or install it again", name);
  return reinterpret_cast<Function*>(function);
}

void Job::check(sennit_status status) const {
  if (status != SENNIT_OK) throw Error(static_cast<Fault>(status), SENNIT_FUNCTION(sennit_last_error)());
}

Job::Job() : library_(dlopen(library_file().c_str(), RTLD_NOW | RTLD_LOCAL)) {
  if (library_ == nullptr)
    fail(Fault::kSystem, "cannot load sennit's library: {}; build or install it again", dlerror());
  // Hosts whose RDMA is broken must still be heard.
  setenv("SENNIT_TRANSPORT", "tcp", 1);
  sennit_group* group = nullptr;
  check(SENNIT_FUNCTION(sennit_init_from_environment)(&group));
  group_.reset(group, SENNIT_FUNCTION(sennit_group_destroy));
  rank_ = SENNIT_FUNCTION(sennit_group_rank)(group);
  size_ = SENNIT_FUNCTION(sennit_group_size)(group);
}

std::vector<std::string> Job::gather(const std::string& mine) {
  uint64_t length = mine.size();
  std::vector<uint64_t> lengths(size_);
  check(SENNIT_FUNCTION(sennit_all_gather)(group_.get(), &length, lengths.data(), 1, SENNIT_UINT64, 0, nullptr));
  constexpr uint64_t kLongest = uint64_t{16} << 20;
  if (auto longest = std::ranges::max_element(lengths); *longest > kLongest) {
    fail(Fault::kMismatch, "rank {} announces a report of {} bytes; run one release of sennit doctor on every host",
         longest - lengths.begin(), *longest);
  }
  constexpr size_t kPiece = 256;
  std::string padded = mine;
  padded.resize((std::ranges::max(lengths) + kPiece - 1) / kPiece * kPiece);
  std::vector<std::string> texts(size_);
  std::string pieces(kPiece * size_, '\0');
  for (size_t offset = 0; offset < padded.size(); offset += kPiece) {
    check(SENNIT_FUNCTION(sennit_all_gather)(group_.get(), &padded[offset], pieces.data(), kPiece, SENNIT_UINT8, 0,
                                             nullptr));
    for (int rank = 0; rank < size_; ++rank) texts[rank].append(pieces, rank * kPiece, kPiece);
  }
  for (int rank = 0; rank < size_; ++rank) texts[rank].resize(lengths[rank]);
  return texts;
}

void Job::wait_for_late_ranks() { check(SENNIT_FUNCTION(sennit_group_set_timeout)(group_.get(), 0)); }

void Job::barrier() { check(SENNIT_FUNCTION(sennit_barrier)(group_.get(), 0, nullptr)); }

}  // namespace sennit::cli
