#pragma once

// The fixtures. Each runs its cases over the table versions and the arrangements of ranks that they apply to.

#include <gtest/gtest.h>

#include "tests/contract/rig/job.h"
#include "tests/contract/rig/wait.h"

namespace contract {

enum class Layout : uint8_t {
  kTcp,         // a process per rank
  kShm,         // a process per rank
  kOneProcess,  // all ranks share one endpoint
  kMixed,       // some ranks share a process, some a host, and some neither; rank 2 has a process to itself
};

struct Variant {
  int version;
  Layout layout;
};

void PrintTo(const Variant& variant, std::ostream* out);

class Case : public testing::Test {
 protected:
  // The body runs once per rank, in other processes. All else in a test runs in each of them too.
  void run(const Job& job, const Body& body) { run_job(jobs_++, job, body); }
  void run_alone(const std::function<void()>& body, const Job& job = {}) {
    run(job, [&](Rank&) { body(); });
  }

 private:
  int jobs_ = 0;
};

class VersionCase : public Case, public testing::WithParamInterface<int> {
 protected:
  static int version() { return GetParam(); }
};

class VariantCase : public Case, public testing::WithParamInterface<Variant> {
 protected:
  static int version() { return GetParam().version; }
  static Job ranks(int count);

  // The heaviest sizes, counts and delays are for the full run, on the oldest and newest version over TCP and shared
  // memory.
  static bool heavy();
};

class Loading : public Case {};
class Devices : public VersionCase {};
class Env : public VersionCase {};
class Tuner : public VersionCase {};
class TunerV6 : public VersionCase {};
class Profiler : public VersionCase {};

class Net : public VariantCase {};
class NetProcesses : public VariantCase {};  // needs a peer in another process
class Finalize : public VariantCase {};      // needs v11
class CollNet : public VariantCase {};
class CollNetProcesses : public VariantCase {};
class CollNetWindows : public VariantCase {};  // needs v8
class Heads : public VersionCase {};           // places its ranks itself

}  // namespace contract
