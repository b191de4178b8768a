#include "cli/doctor/job.h"

#include <dlfcn.h>

#include <cstdlib>
#include <numeric>

#include "base/error.h"
#include "cli/installation.h"

#define SENNIT_FUNCTION(name) find<decltype(name)>(#name)

namespace sennit::cli {

template <class Function>
Function* Job::find(const char* name) const {
  void* function = dlsym(library_, name);
  if (function == nullptr) fail(Fault::kSystem, "sennit's library lacks {}; run make", name);
  return reinterpret_cast<Function*>(function);
}

void Job::check(sennit_status status) const {
  if (status != SENNIT_OK) throw Error(static_cast<Fault>(status), SENNIT_FUNCTION(sennit_last_error)());
}

Job::Job() : library_(dlopen(library_file().c_str(), RTLD_NOW | RTLD_LOCAL)) {
  if (library_ == nullptr) fail(Fault::kSystem, "cannot load sennit's library: {}; run make", dlerror());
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
  std::string all(std::reduce(lengths.begin(), lengths.end()), '\0');
  check(SENNIT_FUNCTION(sennit_all_gather_v)(group_.get(), mine.data(), all.data(), lengths.data(), SENNIT_UINT8, 0,
                                             nullptr));
  std::vector<std::string> texts;
  size_t offset = 0;
  for (uint64_t each : lengths) {
    texts.push_back(all.substr(offset, each));
    offset += each;
  }
  return texts;
}

void Job::barrier() { check(SENNIT_FUNCTION(sennit_barrier)(group_.get(), 0, nullptr)); }

}  // namespace sennit::cli
