#include "cli/run.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/misspellings.h"
#include "base/settings.h"
#include "base/sharing_settings.h"
#include "base/split.h"
#include "cli/installation.h"
#include "cli/nccl_choice.h"
#include "cli/output.h"
#include "cli/profiling.h"
#include "cli/variables.h"
#include "net/secrecy.h"

namespace sennit::cli {
namespace {

constexpr int kCannotExecute = 126;
constexpr int kNotFound = 127;

// NAME=VALUE, with commas, for each of NCCL's variables that `sennit run` supplied.
constexpr const char* kSupplied = "_SENNIT_SUPPLIED";
// The folder with the sitecustomize that starts sennit in Python, within the package.
constexpr std::string_view kSiteFolder = "/_startup/site";

bool starts_ranks_on_other_hosts(const std::vector<std::string>& command) {
  constexpr std::array<std::string_view, 12> kLaunchers = {"srun",    "sbatch",    "salloc",     "mpirun",
                                                           "mpiexec", "orterun",   "prterun",    "jsrun",
                                                           "aprun",   "deepspeed", "horovodrun", "qsub"};
  // Not only the first word counts, so that `time srun ...` does. A script's arguments and a flag's value do not.
  bool is_value = false;
  for (const std::string& word : command) {
    std::string name = std::filesystem::path(word).filename().string();
    if (name == "torchrun" || name.starts_with("python") || name.ends_with(".py")) return false;
    if (name.starts_with("mpi")) name = name.substr(0, name.find('.'));  // as in mpirun.openmpi
    if (!is_value && std::ranges::find(kLaunchers, name) != kLaunchers.end()) return true;
    is_value = word.size() > 2 && word.starts_with("--") && word.find('=') == std::string::npos;
  }
  return false;
}

// An outer `sennit run` may have had other flags or another host, and what it chose is not the user's word.
void take_back_supplied(Variables& variables) {
  auto supplied = variables.extract(kSupplied);
  if (supplied.empty()) return;
  for (const std::string& entry : split(supplied.mapped(), ",")) {
    auto found = variables.find(entry.substr(0, entry.find('=')));
    if (found != variables.end() && entry == text("{}={}", found->first, found->second)) variables.erase(found);
  }
}

// Flags go before the environment.
void apply_flags(const RunOptions& options, Variables& variables) {
  // Otherwise GPUDirect would be given up for a CollNet that is not used.
  if (options.no_collnet && plugin::holds(lookup_in(variables), "SENNIT_COLLNET", "on"))
    variables["SENNIT_COLLNET"] = "off";
  if (!options.job.empty()) variables["SENNIT_JOB"] = options.job;
  if (!options.weight.empty()) variables["SENNIT_JOB_WEIGHT"] = options.weight;
  if (!options.steps.empty()) variables["SENNIT_JOB_STEPS"] = options.steps;
  if (options.no_backend) variables["SENNIT_SERVE_GLOO"] = "0";
  if (options.no_overlap) variables["SENNIT_OVERLAP"] = "off";
  if (options.overlap_cuda) variables["SENNIT_OVERLAP"] = "on";
  if (!options.verify_steps.empty()) variables["SENNIT_VERIFY"] = options.verify_steps;
  if (!options.profile.empty()) variables[kProfileVariable] = checked_profile_path(options.profile);
}

// This and the next return what they did, in words.
std::string prepare_nccl(const RunOptions& options, const Settings& settings, Variables& variables) {
  if (options.no_plugin) return "NCCL is left as it is (--no-plugin)";
  NcclRequest request{.collnet = !options.no_collnet,
                      .verbs = options.verbs,
                      .reaches_other_hosts = starts_ranks_on_other_hosts(options.command),
                      .settings = settings};
  NcclChoice choice = choose_for_nccl(request, variables, survey_nccl_site(variables));
  if (!choice.uses_sennit && !choice.traces) return choice.summary;

  put_first(variables, "LD_LIBRARY_PATH", library_file().parent_path().string());
  if (choice.uses_sennit && options.no_collnet) variables["NCCL_COLLNET_ENABLE"] = "0";
  for (const auto& [name, value] : choice.defaults) {
    variables[name] = value;
    append_listed(variables[kSupplied], text("{}={}", name, value), ",");
  }
  return choice.summary;
}

std::string prepare_python(const RunOptions& options, const Settings& settings, Variables& variables) {
  variables.erase(kKeepEngineOffRdma);
  bool overlaps = settings.overlap != OverlapChoice::kOff;
  if (!settings.serve_gloo && !overlaps && !variables.contains(kProfileVariable)) return "PyTorch is left as it is";

  if (!options.verbs) variables[kKeepEngineOffRdma] = "1";
  variables["_SENNIT_LIBRARY"] = library_file().string();
  put_first(variables, "PYTHONPATH", python_package().string().append(kSiteFolder),
            [](std::string_view entry) { return entry.ends_with(text("/sennit{}", kSiteFolder)); });

  std::string summary = settings.serve_gloo ? "PyTorch gets sennit for gloo" : "PyTorch keeps Gloo";
  if (!overlaps) return summary + ", without overlap";
  summary += settings.overlap == OverlapChoice::kOn ? ", with overlap on CPU and GPU" : ", with overlap on CPU";
  if (settings.verify_steps == 0) return summary;
  return text("{}, verified for {} step{}", summary, settings.verify_steps, settings.verify_steps == 1 ? "" : "s");
}

void print_changes(const Variables& before, const Variables& after, const std::string& summary, bool as_json) {
  Variables set;
  std::ranges::set_difference(after, before, std::inserter(set, set.end()));
  std::vector<std::string> unset;
  for (const auto& [name, value] : before) {
    if (!after.contains(name)) unset.push_back(name);
  }

  std::string report;
  if (as_json) {
    nlohmann::ordered_json json = {{"summary", summary}, {"set", set}, {"unset", unset}};
    report = json.dump(2, ' ', false, nlohmann::json::error_handler_t::replace) + "\n";
  } else {
    for (const auto& [name, value] : set) report += text("{}={}\n", name, printable(value));
    for (const std::string& name : unset) report += text("unset {}\n", printable(name));
  }
  print_report(report);
}

std::string as_line(std::string_view words) { return text("sennit run: {}\n", printable(words)); }
void say(std::string_view words) { (void)std::fputs(as_line(words).c_str(), stderr); }

void watch_profile(const Variables& variables) {
  const std::string& path = variables.at(kProfileVariable);
  say_at_exit_if_unwritten(path, variables,
                           as_line(text("warning: this host wrote no profile to {}. Rank 0 writes it, once a "
                                        "torch.nn.Module has been trained for three steps",
                                        path)));
}

std::vector<char*> as_arguments(std::vector<std::string>& words) {
  std::vector<char*> pointers(words.size() + 1, nullptr);
  std::ranges::transform(words, pointers.begin(), [](std::string& word) { return word.data(); });
  return pointers;
}

int become(std::vector<std::string> command, const Variables& variables) {
  std::vector<std::string> entries;
  for (const auto& [name, value] : variables) entries.push_back(text("{}={}", name, value));
  execvpe(command.front().c_str(), as_arguments(command).data(), as_arguments(entries).data());

  int code = errno;
  bool searched = code == ENOENT && command.front().find('/') == std::string::npos;
  say(text("cannot run '{}': {}", command.front(), searched ? "no such program is on PATH" : describe_errno(code)));
  return code == ENOENT ? kNotFound : kCannotExecute;
}

}  // namespace

int run(const RunOptions& options) {
  const Variables inherited = inherited_variables();
  Variables variables = inherited;
  take_back_supplied(variables);
  apply_flags(options, variables);
  if (!options.dry_run) variables[kRunName] = text("{:016x}", net::random_word());
  Settings settings = parse_settings(lookup_in(variables));

  std::string summary = prepare_nccl(options, settings, variables);
  summary += "; " + prepare_python(options, settings, variables);
  if (!options.profile.empty()) summary += text("; its profile goes to {}", variables[kProfileVariable]);
  if (settings.log_level != LogLevel::kOff) {
    say(summary);
    for (const std::string& line : misspelled_settings()) say("warning: " + line);
  }

  if (!options.profile.empty() && !options.dry_run) watch_profile(variables);
  if (!options.dry_run) return become(options.command, variables);
  print_changes(inherited, variables, summary, options.json);
  return 0;
}

}  // namespace sennit::cli
