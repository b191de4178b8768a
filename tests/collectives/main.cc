#include <gtest/gtest.h>

#include <cstdlib>

#include "base/settings.h"
#include "tests/collectives/job.h"
#include "tests/collectives/script.h"

int main(int count, char** arguments) {
  using namespace sennit;
  if (count > 1 && arguments[1] == test::kScriptFlag) return test::run_script(std::span(arguments, count).subspan(2));

  for (const SettingRow& row : setting_rows()) {
    bool kept = row.name == "SENNIT_LOG" || (test::over_verbs() && row.name.starts_with("NCCL_IB_"));
    if (!kept) unsetenv(std::string(row.name).c_str());
  }
  setenv("NCCL_SOCKET_IFNAME", "lo", 1);
  testing::InitGoogleTest(&count, arguments);
  return RUN_ALL_TESTS();
}
