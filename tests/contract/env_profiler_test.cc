// The env plugin, which replaces getenv for NCCL's settings, and the profiler.

#include "tests/contract/rig/buffer.h"
#include "tests/contract/rig/logger.h"
#include "tests/contract/rig/suites.h"
#include "tests/support/temporary_folder.h"

namespace contract {
namespace {

class EnvPlugin {
 public:
  explicit EnvPlugin(int version) : table_(library_, "ncclEnvPlugin", version) {
    constexpr uint8_t kMajor = 2, kMinor = 30, kPatch = 7;
    const char* suffix = "%s%n";
    EXPECT_EQ(version == 1 ? table_.call(1, kMajor, kMinor, kPatch, suffix)
                           : table_.call(1, kMajor, kMinor, kPatch, suffix, &logger),
              kSuccess);
  }
  EnvPlugin(const EnvPlugin&) = delete;
  EnvPlugin& operator=(const EnvPlugin&) = delete;
  ~EnvPlugin() { EXPECT_EQ(table_.call(2), kSuccess); }

  const char* get(const char* name) const { return table_.call<const char*>(3, name); }

 private:
  Library library_{library_path("libnccl-env-sennit.so")};
  Table table_;
};

void on_four_threads(const std::function<void()>& work) {
  std::array<std::jthread, 4> threads;
  for (std::jthread& thread : threads) thread = std::jthread(work);
}

TEST_P(Env, Case08_SuppliesDefaultsBeforeAnyOtherInit) {
  run_alone([] {
    EnvPlugin env(version());
    const char* plugin = env.get("NCCL_NET_PLUGIN");
    const char* collnet = env.get("NCCL_COLLNET_ENABLE");
    on_four_threads([&] {
      for (int round = 0; round < 100; ++round) {
        EXPECT_STREQ(env.get("NCCL_COLLNET_ENABLE"), "1");
        EXPECT_STREQ(env.get("NCCL_NET_PLUGIN"), plugin);
        for (const char* unset : {"NCCL_NO_SUCH_SETTING", "NCCL_NET_PLUGIN_", "NCCL_", "%s%n", ""}) {
          EXPECT_EQ(env.get(unset), nullptr) << unset;
        }
      }
    });
    // The strings stay valid, the environment is left alone, and the net is found with no search path.
    EXPECT_STREQ(collnet, "1");
    EXPECT_EQ(std::getenv("NCCL_COLLNET_ENABLE"), nullptr);
    ASSERT_NE(plugin, nullptr);
    EXPECT_EQ(Library(plugin).symbol("ncclNetPlugin_v12"), Library().symbol("ncclNetPlugin_v12"));
  });
}

TEST_P(Env, Case08_PrefersTheRealEnvironment) {
  auto body = [] {
    EnvPlugin env(version());
    EXPECT_STREQ(env.get("NCCL_COLLNET_ENABLE"), "0");
    EXPECT_STREQ(env.get("NCCL_NET_PLUGIN"), "another");
    EXPECT_STREQ(env.get("NCCL_SOCKET_IFNAME"), "lo");
    EXPECT_STREQ(env.get("NCCL_ALGO"), "");
    setenv("NCCL_DEBUG", "INFO", 1);
    EXPECT_STREQ(env.get("NCCL_DEBUG"), "INFO");
  };
  run_alone(body, Job().with("NCCL_COLLNET_ENABLE=0").with("NCCL_NET_PLUGIN=another").with("NCCL_ALGO="));
}

void* start_profiler(const Table& table, const char* name) {
  void* context = kStalePointer;
  int mask = 0;  // one for the whole process, so the plugin need not write it
  uint64_t id = 1;
  int nodes = 2, ranks = 4, rank = 3;
  EXPECT_EQ(table.version() == 4 ? table.call(1, &context, &mask, name, id, nodes, ranks, rank, &logger)
                                 : table.call(1, &context, id, &mask, name, nodes, ranks, rank, &logger),
            kSuccess);
  EXPECT_NE(context, kStalePointer);
  EXPECT_EQ(mask & ~(table.version() < 6 ? 0xfff : 0x7fff), 0);
  return context;
}

// The descriptor starts with the type. All its pointers are null.
void play_event(const Table& table, void* context, uint64_t type) {
  Buffer descriptor(table.version() == 4 ? 104 : 112);
  std::memcpy(descriptor.data(), &type, table.version() == 4 ? 1 : sizeof type);
  std::array<uint64_t, 4> state_arguments{};
  void* event = kStalePointer;
  EXPECT_EQ(table.call(2, context, &event, descriptor.data()), kSuccess);
  ASSERT_NE(event, kStalePointer);
  for (void* handle : {event, static_cast<void*>(nullptr)}) {
    for (int state : {0, 9, 1000}) {
      EXPECT_EQ(table.call(4, handle, state, state == 0 ? nullptr : state_arguments.data()), kSuccess);
    }
    EXPECT_EQ(table.call(3, handle), kSuccess);
  }
}

TEST_P(Profiler, Case46_SurvivesUnknownEventsNullHandlesAndThreads) {
  auto body = [] {
    Library library(library_path("libnccl-profiler-sennit.so"));
    Table table(library, "ncclProfiler", version());
    for (const char* name : {"%s%n%s", static_cast<const char*>(nullptr)}) {
      void* context = start_profiler(table, name);
      on_four_threads([&] {
        for (int bit = 0; bit < 64; ++bit) play_event(table, context, uint64_t{1} << bit);
        play_event(table, context, 0);
        play_event(table, context, ~uint64_t{0});
      });
      EXPECT_EQ(table.call(5, context), kSuccess);
    }
  };
  sennit::test::TemporaryFolder folder;
  run_alone(body);
  run_alone(body, Job().with("SENNIT_TRACE=" + folder / "trace.json"));
}

}  // namespace
}  // namespace contract
