#include "tests/device/rig.h"

#include <algorithm>
#include <cstring>
#include <thread>

#include "base/settings.h"
#include "base/text.h"

namespace sennit::test {
namespace {

// A kernel fills the buffers, so a call that does not wait for its stream finds poison.
Bytes image_after(const GpuRank& rank, Trial& trial) {
  const Bytes& before = trial.memory();
  cuda::DeviceMemory copy = cuda::allocate_device(rank.context, before.size());
  fake_cuda::enqueue(rank.stream(), [&] { fake_cuda::fill(copy.get(), before); });
  rank.on_stream();
  if (trial.start(nullptr, copy.get()) != SENNIT_OK) give_up(text("{}: {}", trial.describe(), sennit_last_error()));
  rank.synchronize();
  return fake_cuda::read(copy.get(), before.size());
}

// Floats of similar size, whose sum depends on the order of addition.
void narrow_exponents(Bytes& bytes) {
  for (size_t top = 3; top < bytes.size(); top += 4) bytes[top] = (bytes[top] & std::byte{0x81}) | std::byte{0x3e};
}

}  // namespace

GpuRank::GpuRank(Rank& plain)
    : Rank(plain), context(cuda::primary_context(rank)), own_stream(cuda::make_stream(context)), plain_(plain) {}

GpuRank::~GpuRank() { destroy_group(); }

void GpuRank::destroy_group() {
  plain_.destroy_group();
  group = nullptr;
}

void GpuRank::synchronize(void* other) const {
  cuda::ContextScope scope(context);
  cuda::driver().cuStreamSynchronize(static_cast<cuda::Stream>(other != nullptr ? other : stream()));
}

void GpuRank::on_stream(void* other) const {
  must(sennit_internal_on_stream(group, -1, other != nullptr ? other : stream()));
}

void GpuRank::warm_up() const {
  Numbers numbers(*this, 100, rank);
  must(sennit_wait(numbers.start_sum(stream())));
  meet();
}

Numbers::Numbers(const GpuRank& rank, size_t count, int32_t first)
    : group_(rank.group),
      ranks_(rank.size),
      count_(count),
      memory_(cuda::allocate_device(rank.context, count * sizeof(int32_t))) {
  set(first);
}

void Numbers::set(int32_t first) const {
  auto* numbers = reinterpret_cast<int32_t*>(fake_cuda::reach(data(), count_ * sizeof(int32_t)));
  for (size_t i = 0; i < count_; ++i) numbers[i] = first + static_cast<int32_t>(i);
}

testing::AssertionResult Numbers::are(int32_t first, int32_t step) const {
  const auto* numbers = reinterpret_cast<const int32_t*>(fake_cuda::reach(data(), count_ * sizeof(int32_t)));
  for (size_t i = 0; i < count_; ++i) {
    int32_t wanted = first + step * static_cast<int32_t>(i);
    if (numbers[i] != wanted)
      return testing::AssertionFailure() << text("element {} is {}, not {}", i, numbers[i], wanted);
  }
  return testing::AssertionSuccess();
}

sennit_status Numbers::sum(void* stream, sennit_request** request, int priority) const {
  return sennit_all_reduce_on_stream(group_, data(), data(), count_, SENNIT_INT32, SENNIT_SUM, priority, stream,
                                     request);
}

sennit_request* Numbers::start_sum(void* stream, int priority) const {
  sennit_request* request = nullptr;
  must(sum(stream, &request, priority));
  return request;
}

void run_on_gpus(JobSpec spec, const std::function<void(GpuRank&)>& body, fake_cuda::Options options) {
  options.devices = 8;
  fake_cuda::reset(options);
  spec.settings.emplace("NCCL_IB_DISABLE", "1");
  run_job(spec, [&](Rank& plain) {
    GpuRank rank(plain);
    body(rank);
  });
  // The words that streams wait for stay registered.
  for (const char* kind : {"stream", "event", "module", "device allocation", "pinned allocation"}) {
    EXPECT_EQ(fake_cuda::alive(kind), 0) << kind;
  }
}

JobSpec on_hosts(JobSpec spec, std::string_view hosts) {
  for (int rank = 0; rank < spec.size; ++rank) spec.settings_of_rank[rank]["NCCL_HOSTID"] = hosts.at(rank);
  return spec;
}

void run_on_device(const GpuRank& rank, const Case& what) {
  Trial trial(rank.group, what);
  trial.memory() = image_after(rank, trial);
  trial.check();
}

void compare_with_host(const GpuRank& rank, const Case& what) {
  Trial trial(rank.group, what);
  Bytes& memory = trial.memory();
  memory = random_bytes(mix(what.seed + what.count, rank.rank), memory.size());
  if (what.type == DataType::kFloat32 && what.misalignment == 0) narrow_exponents(memory);
  Bytes on_device = image_after(rank, trial);
  must(trial.start(nullptr));
  if (on_device == memory) return;
  give_up(text("{}: byte {} differs from the host's", trial.describe(),
               std::ranges::mismatch(memory, on_device).in1 - memory.begin()));
}

bool stays_open(sennit_request* request) {
  int done = 0;
  for (int look = 0; look < 20 && done == 0; ++look) {
    sennit_test(request, &done);
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
  }
  return done == 0;
}

}  // namespace sennit::test

int main(int count, char** arguments) {
  for (const sennit::SettingRow& row : sennit::setting_rows()) {
    if (row.name != "SENNIT_LOG") unsetenv(std::string(row.name).c_str());
  }
  unsetenv("NCCL_NET_GDR_LEVEL");
  setenv("CUDA_MODULE_LOADING", "EAGER", 1);
  setenv("NCCL_SOCKET_IFNAME", "lo", 1);
  testing::InitGoogleTest(&count, arguments);
  return RUN_ALL_TESTS();
}
