// The profiler under SENNIT_TRACE. Events are laid out by offset, as in NCCL's profiler_v4.h to profiler_v6.h.

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <fstream>
#include <nlohmann/json.hpp>
#include <set>

#include "tests/contract/rig/logger.h"
#include "tests/contract/rig/suites.h"
#include "tests/support/temporary_folder.h"

namespace contract {
namespace {

using nlohmann::json;

enum EventType : uint64_t { kGroup = 1, kColl = 2, kP2p = 4, kProxyOp = 8, kCeColl = 0x1000 };

// A folder that all processes of a test share.
class Folder {
 public:
  Folder() {
    if (std::getenv(kVariable) == nullptr) owned_.emplace();
  }
  std::string path() const { return owned_ ? *owned_ / "" : std::getenv(kVariable); }
  std::string trace() const { return path() + "trace.json"; }
  Job job() const { return Job().with(kVariable + ("=" + path())).with("SENNIT_TRACE=" + trace()); }

 private:
  static constexpr const char* kVariable = "CONTRACT_TRACE_FOLDER";
  std::optional<sennit::test::TemporaryFolder> owned_;
};

// Keeps all writers out, as a rank does that was stopped while it wrote.
class WritersHeld {
 public:
  explicit WritersHeld(const std::string& path) : file_(open(path.c_str(), O_RDWR)) {
    struct flock second_byte = {.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = 1, .l_len = 1, .l_pid = 0};
    EXPECT_EQ(fcntl(file_, F_OFD_SETLKW, &second_byte), 0);
  }
  ~WritersHeld() { close(file_); }

 private:
  int file_;
};

std::string contents(const std::string& path) {
  WritersHeld held(path);
  return (std::ostringstream() << std::ifstream(path).rdbuf()).str();
}

// Those of one phase, once there are at least so many.
std::vector<json> events(const Folder& folder, const char* phase, size_t least) {
  std::vector<json> found;
  eventually("events in the trace", [&] {
    found.clear();
    std::string all = contents(folder.trace());
    for (const json& event : json::parse(all.empty() ? "[]" : all)) {
      if (event.at("ph") == phase) found.push_back(event);
    }
    if (found.size() < least) std::this_thread::sleep_for(20ms);
    return found.size() >= least;
  });
  return found;
}

class Description {
 public:
  // What NCCL does not set holds rubbish.
  Description(int version, uint64_t type, void* parent) : bytes_(version == 4 ? 104 : 112, std::byte{0x5a}) {
    std::memcpy(bytes_.data(), &type, version == 4 ? 1 : sizeof type);
    set(8, parent);
  }
  template <class T>
  Description& set(size_t offset, T value) {
    std::memcpy(&bytes_.at(offset), &value, sizeof value);
    return *this;
  }
  void* data() { return bytes_.data(); }

 private:
  std::vector<std::byte> bytes_;
};

struct Coll {
  uint64_t sequence = 0;
  const char* function = "AllReduce";
  const char* type = "ncclBfloat16";
  const char* algorithm = "RING";
  const char* protocol = "LL128";
};

// One rank of a communicator.
class Traced {
 public:
  explicit Traced(int version, int rank = 3, const char* name = nullptr) : table_(library_, "ncclProfiler", version) {
    uint64_t id = 0xabc;
    int nodes = 2, ranks = 4;
    EXPECT_EQ(version == 4 ? table_.call(1, &context, &mask, name, id, nodes, ranks, rank, &logger)
                           : table_.call(1, &context, id, &mask, name, nodes, ranks, rank, &logger),
              kSuccess);
  }

  Description describe(uint64_t type, void* parent = nullptr) const { return {table_.version(), type, parent}; }

  void* start(Description description) const {
    void* event = kStalePointer;
    EXPECT_EQ(table_.call(2, context, &event, description.data()), kSuccess);
    EXPECT_NE(event, kStalePointer);
    return event;
  }
  void stop(void* event) const { EXPECT_EQ(table_.call(3, event), kSuccess); }
  void finalize() const { EXPECT_EQ(table_.call(5, context), kSuccess); }

  Description common(uint64_t type, const Coll& coll) const {
    return describe(type)
        .set(24, coll.sequence)
        .set(32, coll.function)
        .set(56, size_t{1000})
        .set(64, 2)
        .set(72, coll.type);
  }
  void* launch(const Coll& coll = {}) const {
    void* event = start(common(kColl, coll).set(80, uint8_t{12}).set(88, coll.algorithm).set(96, coll.protocol));
    stop(event);
    return event;
  }
  void* transfer(void* launch, pid_t process = getpid()) const {
    return start(describe(kProxyOp, launch).set(24, process));
  }

  void* context = kStalePointer;
  int mask = 0;

 private:
  Library library_{library_path("libnccl-profiler-sennit.so")};
  Table table_;
};

size_t entries_of(const char* folder) {
  return std::distance(std::filesystem::directory_iterator(folder), std::filesystem::directory_iterator());
}

int64_t wall_microseconds() { return std::chrono::system_clock::now().time_since_epoch() / 1us; }

TEST_P(Profiler, WithoutATraceItAsksForNothingAndTakesNothing) {
  auto body = [] {
    Library loaded;
    auto holdings = [] { return std::pair(entries_of("/proc/self/task"), entries_of("/proc/self/fd")); };
    auto before = holdings();
    Traced comm(version());
    EXPECT_EQ(comm.mask, 0);
    EXPECT_EQ(comm.context, nullptr);
    EXPECT_EQ(comm.launch(), nullptr);
    EXPECT_EQ(holdings(), before);
    EXPECT_FALSE(logged(""));
  };
  run_alone(body);
  run_alone(body, Job().with("SENNIT_TRACE=").with("SENNIT_TIMEOUT=soon"));
}

TEST_P(Profiler, EachLaunchShowsWhatNcclChose) {
  Folder folder;
  run(folder.job(), [&](Rank&) {
    std::ofstream(folder.trace()) << std::string(100'000, 'x');
    int64_t began = wall_microseconds();
    Traced comm(version(), 3, "tensor parallel");
    EXPECT_EQ(comm.mask, version() < 6 ? 0xe : 0x100e);
    void* group = comm.start(comm.describe(kGroup));
    EXPECT_NE(group, nullptr) << "NCCL 2.27 would report none of the group's collectives";
    comm.launch({.sequence = 7});
    comm.launch({.function = "Broadcast", .type = "Unknown", .algorithm = "TREE", .protocol = "SIMPLE"});
    comm.stop(
        comm.start(comm.describe(kP2p).set(24, +"Recv").set(40, +"ncclFloat8e4m3").set(48, size_t{5}).set(56, 1)));
    if (version() >= 6) comm.stop(comm.start(comm.common(kCeColl, {.function = "AlltoAll", .type = "ncclInt64"})));
    comm.stop(group);
    comm.finalize();

    json expected = R"({
      "AllReduce RING/LL128": {"count": 1000, "type": "ncclBfloat16", "bytes": 2000, "algorithm": "RING",
                               "protocol": "LL128", "channels": 12, "sequence": 7},
      "Broadcast TREE/SIMPLE": {"count": 1000, "type": "Unknown", "algorithm": "TREE", "protocol": "SIMPLE",
                                "channels": 12, "sequence": 0, "root": 2},
      "Recv from 1": {"count": 5, "type": "ncclFloat8e4m3", "bytes": 5, "peer": 1},
      "AlltoAll COPY_ENGINE": {"count": 1000, "type": "ncclInt64", "bytes": 8000, "algorithm": "COPY_ENGINE",
                               "sequence": 0}})"_json;
    if (version() < 6) expected.erase("AlltoAll COPY_ENGINE");
    json found;
    json row = events(folder, "M", 3).at(1);
    EXPECT_EQ(row["args"]["name"], "launches: rank 3 of 4 on 2 nodes, 0000000000000abc tensor parallel");
    for (const json& mark : events(folder, "i", expected.size())) {
      found[mark["name"].get<std::string>()] = mark["args"];
      EXPECT_TRUE(mark["pid"] == row["pid"] && mark["tid"] == row["tid"]);
      EXPECT_LT(std::abs(mark["ts"].get<int64_t>() - began), 600'000'000) << "not the wall clock";
    }
    EXPECT_EQ(found.dump(), expected.dump());
  });
}

TEST_P(Profiler, ASpanLastsUntilTheLastTransferAndNeverOverlapsAnother) {
  Folder folder;
  run(folder.job(), [&](Rank&) {
    Traced comm(version());
    void* slow = comm.launch({.sequence = 0});
    void* quick = comm.launch({.sequence = 1});
    std::array transfers = {comm.transfer(slow), comm.transfer(slow), comm.transfer(quick)};
    comm.transfer(comm.launch({.sequence = 2, .algorithm = "COLLNET_CHAIN"}));  // NCCL never stops these
    EXPECT_EQ(comm.transfer(slow, getpid() + 1), nullptr);
    EXPECT_EQ(comm.transfer(kStalePointer), nullptr);
    comm.stop(slow);
    comm.stop(transfers[0]);
    std::this_thread::sleep_for(2ms);
    comm.stop(transfers[2]);
    std::this_thread::sleep_for(3ms);
    comm.stop(transfers[1]);
    comm.stop(transfers[1]);
    comm.finalize();

    std::vector<json> spans = events(folder, "X", 2);
    ASSERT_EQ(spans.size(), 2);
    EXPECT_EQ(spans[0]["args"]["sequence"], 1);
    EXPECT_EQ(spans[1]["args"]["sequence"], 0);
    EXPECT_EQ(spans[1]["name"], "AllReduce RING/LL128");
    EXPECT_EQ(spans[1]["ts"], spans[0]["ts"].get<int64_t>() + spans[0]["dur"].get<int64_t>());
    EXPECT_GE(spans[0]["dur"], 2000);
    EXPECT_GE(spans[1]["dur"], 3000);
    EXPECT_GE(spans[1]["args"]["since_launch_us"], 5000);
  });
}

TEST_P(Profiler, AnyTextStaysText) {
  Folder folder;
  run(folder.job(), [&](Rank&) {
    const char* odd = "\"}]\\\n%n{}\xff";
    Traced comm(version(), 0, (odd + std::string(100'000, '"')).c_str());
    comm.launch({0, odd, odd, odd, odd});
    comm.launch({0, nullptr, nullptr, nullptr, nullptr});
    comm.finalize();
    EXPECT_EQ(events(folder, "i", 2)[0]["args"]["algorithm"], R"("}]\\x0a%n{}\xff)");
    EXPECT_LT(contents(folder.trace()).size(), 4000);
  });
}

TEST_P(Profiler, EventsMayOutliveTheirCommunicatorAndTheLibrary) {
  Folder folder;
  run(folder.job(), [&](Rank&) {
    std::optional<Traced> first(version());
    void* launch = first->launch({.sequence = 1});
    void* open = first->transfer(launch);
    first->finalize();
    first->finalize();
    EXPECT_EQ(first->launch(), nullptr);
    first.reset();

    Traced second(version());
    second.stop(open);
    second.stop(second.transfer(launch));
    second.stop(second.transfer(second.launch({.sequence = 2})));
    second.finalize();
    EXPECT_EQ(events(folder, "X", 1).at(0)["args"]["sequence"], 2);
    EXPECT_EQ(events(folder, "i", 2).size(), 2);
  });
}

TEST_P(Profiler, RanksInThreadsAndProcessesShareTheFileAndNeedNoFinalize) {
  constexpr size_t kLaunches = 100;
  Folder folder;
  Job job = folder.job();
  job.places = {{0, 0}, {0, 0}, {1, 0}, {2, 0}};
  run(job, [&](Rank& rank) {
    Traced comm(version(), rank.index());
    rank.barrier();
    for (uint64_t sequence = 0; sequence < kLaunches; ++sequence) {
      comm.stop(comm.transfer(comm.launch({.sequence = sequence})));
      if (sequence % 10 == 0) Traced(version()).finalize();
    }
  });
  run(folder.job(), [&](Rank&) {
    for (const char* phase : {"i", "X"}) {
      std::map<std::pair<int, int>, size_t> next_in_row;
      std::set<int> processes;
      for (const json& event : events(folder, phase, 0)) {
        size_t& next = next_in_row[{event["pid"].get<int>(), event["tid"].get<int>()}];
        EXPECT_EQ(event["args"]["sequence"], next++);
        processes.insert(event["pid"].get<int>());
      }
      EXPECT_EQ(processes.size(), 3);
      EXPECT_EQ(next_in_row.size(), 4);
      for (auto [row, count] : next_in_row) EXPECT_EQ(count, kLaunches);
    }
  });
}

class TraceFile : public Case {
 protected:
  static constexpr int kVersion = 6;
  Folder folder_;
};

TEST_F(TraceFile, ShowsTheLaunchThatAJobHangsIn) {
  run(folder_.job(), [&](Rank&) {
    Traced comm(kVersion);
    comm.transfer(comm.launch({.sequence = 9}));
    EXPECT_EQ(events(folder_, "i", 1)[0]["args"]["sequence"], 9);
  });
}

TEST_F(TraceFile, ThatCannotBeOpenedCostsOnlyAWarning) {
  for (auto [name, cause] :
       {std::pair("missing/%n", "No such file"), {"", "Is a directory"}, {"pipe", "regular file"}}) {
    run(folder_.job().with("SENNIT_TRACE=" + folder_.path() + name), [&, name = name, cause = cause](Rank&) {
      mkfifo((folder_.path() + "pipe").c_str(), 0600);
      eventually("the profiler to ask for nothing", [] { return Traced(kVersion).mask == 0; });
      EXPECT_EQ(Traced(kVersion).context, nullptr);
      EXPECT_TRUE(warned("SENNIT_TRACE='" + folder_.path() + name + "'") && warned(cause));
    });
  }
}

TEST_F(TraceFile, ThatCannotGrowStaysWhole) {
  run(folder_.job(), [&](Rank&) {
    Traced comm(kVersion);
    comm.launch();
    events(folder_, "i", 1);
    rlimit limit = {50'000, 50'000};
    ASSERT_EQ(setrlimit(RLIMIT_FSIZE, &limit), 0);
    for (int i = 0; i < 1000; ++i) comm.launch();
    eventually("a warning", [] { return warned("no further events from NCCL: cannot write it: File too large"); });
    eventually("the profiler to rest", [&] { return comm.launch() == nullptr; });
    EXPECT_EQ(Traced(kVersion).mask, 0);
    comm.finalize();
    EXPECT_LT(events(folder_, "i", 1).size(), 1000);
  });
}

TEST_F(TraceFile, ThatIsHeldUpFromTheStartLetsTheJobBeginAndEnd) {
  run(folder_.job(), [&](Rank&) {
    std::ofstream(folder_.trace()).close();
    static WritersHeld* const until_the_end = new WritersHeld(folder_.trace());
    Traced comm(kVersion);
    EXPECT_TRUE(until_the_end != nullptr && warned("has held up writing"));
    EXPECT_NE(comm.launch(), nullptr);
    comm.finalize();
  });
}

TEST_F(TraceFile, ThatIsHeldUpStopsNoCallAndFillsNoMemory) {
  run(folder_.job(), [&](Rank&) {
    Traced comm(kVersion);
    Traced later(kVersion);
    std::string wide(200, 'w');  // a launch takes 1 kB
    {
      WritersHeld held(folder_.trace());
      void* first = comm.launch();
      for (int i = 0; i < 20'000; ++i) comm.launch({0, wide.c_str(), wide.c_str(), wide.c_str(), wide.c_str()});
      EXPECT_TRUE(warned("will have gaps"));
      EXPECT_EQ(comm.transfer(first), nullptr);
      EXPECT_NE(comm.transfer(comm.launch()), nullptr);
      comm.finalize();
      EXPECT_TRUE(warned("has held up writing"));
    }
    eventually("the trace to go on", [&] {
      later.launch({.function = "Afterwards"});
      std::this_thread::sleep_for(300ms);
      return contents(folder_.trace()).find("Afterwards") != std::string::npos;
    });
    EXPECT_LT(std::filesystem::file_size(folder_.trace()), 17 * kMiB);
  });
}

}  // namespace
}  // namespace contract
