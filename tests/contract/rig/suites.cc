#include "tests/contract/rig/suites.h"

#include "tests/support/effort.h"

namespace contract {
namespace {

using sennit::test::full_run;
using enum Layout;

// The quick run takes the sample. The full run takes the sample's layouts on the oldest and newest version, and TCP
// and shared memory on the others: both for cases that move data, and in turn for those that mostly wait.
// Over verbs those two layouts are one, and only the full run takes all of the sample.
auto variants(std::vector<Variant> sample, int oldest = kOldestNet, bool in_turn = false) {
  if (over_verbs() && !full_run()) std::erase_if(sample, [](Variant variant) { return variant.layout == kShm; });
  if (over_verbs() || !full_run()) return testing::ValuesIn(sample);
  std::vector<Variant> all;
  for (int version = oldest; version <= kNewestNet; ++version) {
    for (auto [sampled, layout] : sample) {
      bool due = in_turn ? layout == (version % 2 == 0 ? kShm : kTcp) : layout <= kShm;
      if (due || version == oldest || version == kNewestNet) all.push_back({version, layout});
    }
  }
  return testing::ValuesIn(all);
}

auto versions(int oldest, int newest) { return testing::Range(oldest, newest + 1); }

auto net_versions() { return testing::Range(kOldestNet, kNewestNet + 1, scaled(1, kNewestNet - kOldestNet)); }

std::string version_name(const testing::TestParamInfo<int>& info) { return "v" + std::to_string(info.param); }

const testing::PrintToStringParamName kVariantName;

}  // namespace

void PrintTo(const Variant& variant, std::ostream* out) {
  constexpr std::array<const char*, 4> kNames = {"tcp", "shm", "one_process", "mixed"};
  bool verbs = over_verbs() && variant.layout <= kShm;
  *out << 'v' << variant.version << '_' << (verbs ? "verbs" : kNames.at(static_cast<size_t>(variant.layout)));
}

Job VariantCase::ranks(int count) {
  constexpr std::array<Place, 8> kMixedPlaces = {{{0, 0}, {0, 0}, {1, 0}, {2, 1}, {3, 1}, {3, 1}, {4, 2}, {5, 0}}};
  Layout layout = GetParam().layout;
  Job job{.places = {}};
  for (int rank = 0; rank < count; ++rank) {
    job.places.push_back(layout == kMixed ? kMixedPlaces.at(rank) : Place{layout == kOneProcess ? 0 : rank, 0});
  }
  if (layout > kShm || over_verbs()) return job;
  return job.with(layout == kTcp ? "SENNIT_TRANSPORT=tcp" : "SENNIT_TRANSPORT=shm");
}

bool VariantCase::heavy() {
  return full_run() && !over_verbs() && GetParam().layout <= kShm &&
         (version() == kOldestNet || version() == kNewestNet);
}

INSTANTIATE_TEST_SUITE_P(, Devices, net_versions(), version_name);
INSTANTIATE_TEST_SUITE_P(, Env, versions(1, 2), version_name);
INSTANTIATE_TEST_SUITE_P(, Tuner, versions(2, 6), version_name);
INSTANTIATE_TEST_SUITE_P(, TunerV6, versions(6, 6), version_name);
INSTANTIATE_TEST_SUITE_P(, Profiler, versions(4, 6), version_name);
INSTANTIATE_TEST_SUITE_P(, Heads, net_versions(), version_name);

INSTANTIATE_TEST_SUITE_P(, Net, variants({{12, kTcp}, {6, kShm}, {10, kOneProcess}}), kVariantName);
INSTANTIATE_TEST_SUITE_P(, NetProcesses, variants({{9, kTcp}, {12, kShm}}, kOldestNet, true), kVariantName);
INSTANTIATE_TEST_SUITE_P(, Finalize, variants({{11, kTcp}, {12, kShm}, {12, kOneProcess}}, 11), kVariantName);
INSTANTIATE_TEST_SUITE_P(, CollNet, variants({{12, kTcp}, {6, kShm}, {9, kOneProcess}, {11, kMixed}}), kVariantName);
INSTANTIATE_TEST_SUITE_P(, CollNetProcesses, variants({{7, kTcp}, {12, kShm}, {12, kMixed}}, kOldestNet, true),
                         kVariantName);
INSTANTIATE_TEST_SUITE_P(, CollNetWindows, variants({{8, kTcp}, {12, kShm}, {10, kOneProcess}, {11, kMixed}}, 8),
                         kVariantName);

}  // namespace contract
