// What `sennit top` reads from a job, and what it prints of that.
#include <gtest/gtest.h>

#include <algorithm>

#include "base/error.h"
#include "cli/top/views.h"
#include "tests/fuzz/campaign.h"

namespace sennit::fuzz {
namespace {

std::string genuine_answer() {
  net::Status status;
  status.job = "slurm 7";
  status.program = "python";
  status.microseconds = 5'000'000;
  status.rails = {{"shared memory", {1, 2, 0}}, {"tcp 192.0.2.1", {4000, 5000, 1}}};
  status.queues = {{-4, {5, 6}}, {3, {7, 8}}};
  status.activities = {{"group 1", 1, 8, 9, "barrier", "rank 2", 1500, ""}, {"NCCL", -1, 0, 3, "", "", 0, "it left"}};
  status.sharing = {250, "it is off"};
  status.order = {{"first", 200, 0, "length unknown"}, {"slurm 7", 300, 1, "9 steps left"}};
  return net::encode_status(status);
}

// Text wants other changes than structures do.
void mutate_text(Dice& dice, std::string& answer) {
  constexpr std::array kWords = {"\t",
                                 "\n",
                                 "\r",
                                 "\x1b[2J",
                                 "\xc2\x9b",
                                 "\xff",
                                 "\xf0\x9f",
                                 "\"",
                                 "\\",
                                 "{}",
                                 "-",
                                 "2147483648",
                                 "18446744073709551615",
                                 "\nend\n",
                                 "\nrail\t",
                                 "\nactivity\t"};
  if (dice.one_in(3)) return dice.mutate(answer);
  size_t at = dice.below(answer.size() + 1);
  size_t length = dice.below(3);
  answer.replace(at, length, dice.among(kWords));
}

cli::Survey survey_of(net::Status status) { return {{{1, "0", "", std::move(status), {}}}, 0}; }

bool has_only_plain_lines(std::string page) {
  std::ranges::replace(page, '\n', ' ');
  return is_printable(page);
}

TEST(StatusAnswers, AreRefusedOrShownAsPlainText) {
  const std::string genuine = genuine_answer();
  const cli::Survey earlier = survey_of(net::decode_status(genuine));
  run_campaign(3000, {"refused", "changed and read", "escaped"}, [&](Dice& dice) {
    std::string answer = genuine;
    for (uint64_t count = 1 + dice.below(3); count > 0; --count) mutate_text(dice, answer);
    net::Status status;
    try {
      status = net::decode_status(answer);
    } catch (const Error& error) {
      EXPECT_EQ(error.fault(), Fault::kMismatch);
      return reach("refused");
    }
    std::string fields = "." + status.job + " " + status.program;
    for (const auto& [name, traffic] : status.rails) fields += " " + name;
    for (const auto& one : status.activities) {
      fields += text(" {} {} {} {}", one.name, one.operation, one.waits_for, one.failure);
    }
    for (const auto& one : status.order) fields += text(" {} {}", one.job, one.reason);
    EXPECT_PRED1(is_printable, fields);
    if (fields.find("\\x") != std::string::npos) reach("escaped");
    if (net::encode_status(status) != genuine) reach("changed and read");

    cli::Survey survey = survey_of(status);
    cli::add_rates(survey, earlier);
    for (auto view : {cli::as_text, cli::as_json, cli::as_prometheus}) EXPECT_PRED1(has_only_plain_lines, view(survey));
  });
}

}  // namespace
}  // namespace sennit::fuzz
