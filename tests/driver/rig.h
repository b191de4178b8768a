#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <chrono>
#include <mutex>
#include <thread>
#include <utility>

#include "tests/fake_cuda/api.h"
#include "tests/fake_cuda/control.h"
#include "tests/support/eventually.h"

#define DECLARE(name, ...) extern "C" int name(__VA_ARGS__);
FAKE_CUDA_FUNCTIONS(DECLARE)
#undef DECLARE

#define OK(call) EXPECT_EQ(call, CUDA_SUCCESS)

namespace driver_test {

using sennit::test::eventually;

using namespace fake_cuda::api;
using fake_cuda::Options;
using Bytes = std::vector<std::byte>;

inline constexpr size_t kBytes = 1000;
inline constexpr int kNever = 1'000'000;  // as Options::lateness_ms
inline const Bytes kPoisoned(kBytes, fake_cuda::kPoison);

inline Bytes all(int value, size_t bytes = kBytes) { return Bytes(bytes, static_cast<std::byte>(value)); }
inline std::byte* pointer(uint64_t address) { return reinterpret_cast<std::byte*>(address); }
inline uint64_t number(const void* address) { return reinterpret_cast<uint64_t>(address); }
inline Bytes at(uint64_t address, size_t bytes = kBytes) { return fake_cuda::read(pointer(address), bytes); }

// Two GPUs, the first current, on which nothing runs unless it is asked for. What a test makes ends with the contexts.
class OnStandIn : public testing::Test {
 protected:
  void SetUp() override {
    restart({});
    fake_cuda::on_misuse([this](const std::string& what) {
      std::lock_guard lock(mutex_);
      misuse_ += what + "\n";
    });
    OK(cuInit(0));
    for (int device : {0, 1}) OK(cuDevicePrimaryCtxRetain(&contexts[device], device));
    OK(cuCtxSetCurrent(contexts[0]));
  }

  void TearDown() override {
    restart({});
    for (int device : {0, 1}) OK(cuDevicePrimaryCtxRelease_v2(device));
    OK(cuCtxSetCurrent(nullptr));
    EXPECT_EQ(misuse(), "");
    EXPECT_EQ(fake_cuda::leaks(), "");
    fake_cuda::on_misuse(nullptr);
  }

  static void restart(Options options) {
    options.devices = 2;
    if (options.lateness_ms == Options().lateness_ms) options.lateness_ms = kNever;
    fake_cuda::reset(options);
  }

  // What was reported since the last call.
  std::string misuse() {
    std::lock_guard lock(mutex_);
    return std::exchange(misuse_, "");
  }

  static uint64_t on_device(size_t bytes = kBytes) {
    uint64_t address = 0;
    OK(cuMemAlloc_v2(&address, bytes));
    return address;
  }

  static std::byte* pinned(size_t bytes = kBytes) {
    void* address = nullptr;
    OK(cuMemHostAlloc(&address, bytes, 0));
    return static_cast<std::byte*>(address);
  }

  static void* new_stream(unsigned flags = CU_STREAM_NON_BLOCKING) {
    void* stream = nullptr;
    OK(cuStreamCreate(&stream, flags));
    return stream;
  }

  static void* recorded_in(void* stream, unsigned flags = 0) {
    void* event = nullptr;
    OK(cuEventCreate(&event, flags));
    OK(cuEventRecord(event, stream));
    return event;
  }

  // Whether the call waits for a held stream. If it does, it is let go.
  bool waits_for(void* stream, const std::function<void()>& call) {
    fake_cuda::hold(stream);
    uint64_t before = fake_cuda::counts().waits;
    std::atomic<bool> returned = false;
    std::jthread caller([&] {
      OK(cuCtxSetCurrent(contexts[0]));
      call();
      returned = true;
    });
    EXPECT_TRUE(eventually([&] { return returned || fake_cuda::counts().waits > before; }));
    if (!returned) std::this_thread::sleep_for(std::chrono::milliseconds(5));
    bool waited = !returned && fake_cuda::counts().waits > before;
    fake_cuda::release(stream);
    return waited;
  }

  std::array<void*, 2> contexts{};

 private:
  std::mutex mutex_;
  std::string misuse_;
};

}  // namespace driver_test
