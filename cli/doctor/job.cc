#include "cli/doctor/job.h"

#include <algorithm>
#include <cstdlib>

#include "base/error.h"

namespace sennit::cli {

Job::Job() {
  // Hosts whose RDMA is broken must still be heard.
  setenv("SENNIT_TRANSPORT", "tcp", 1);
  sennit_group* group = nullptr;
  library_.check(SENNIT_FUNCTION(library_, sennit_init_from_environment)(&group));
  group_.reset(group, SENNIT_FUNCTION(library_, sennit_group_destroy));
  rank_ = SENNIT_FUNCTION(library_, sennit_group_rank)(group);
  size_ = SENNIT_FUNCTION(library_, sennit_group_size)(group);
}

std::vector<std::string> Job::gather(const std::string& mine) {
  uint64_t length = mine.size();
  std::vector<uint64_t> lengths(size_);
  library_.check(SENNIT_FUNCTION(library_, sennit_all_gather)(group_.get(), &length, lengths.data(), 1, SENNIT_UINT64,
                                                              0, nullptr));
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
    library_.check(SENNIT_FUNCTION(library_, sennit_all_gather)(group_.get(), &padded[offset], pieces.data(), kPiece,
                                                                SENNIT_UINT8, 0, nullptr));
    for (int rank = 0; rank < size_; ++rank) texts[rank].append(pieces, rank * kPiece, kPiece);
  }
  for (int rank = 0; rank < size_; ++rank) texts[rank].resize(lengths[rank]);
  return texts;
}

void Job::wait_for_late_ranks() {
  library_.check(SENNIT_FUNCTION(library_, sennit_group_set_timeout)(group_.get(), 0));
}

void Job::barrier() { library_.check(SENNIT_FUNCTION(library_, sennit_barrier)(group_.get(), 0, nullptr)); }

}  // namespace sennit::cli
