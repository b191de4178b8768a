// The command line of `sennit`. Each subcommand does its work in a file of its own; CLI11 is slow to compile, and so
// stays in this one.
#include <CLI/CLI.hpp>
#include <algorithm>
#include <cmath>
#include <cstdio>
#include <span>

#include "base/error.h"
#include "cli/doctor.h"
#include "cli/predict.h"
#include "cli/predict/units.h"
#include "cli/run.h"
#include "cli/serve.h"
#include "cli/settings.h"
#include "cli/top.h"
#include "cli/topo.h"
#include "net/bootstrap/rendezvous.h"
#include "sennit.h"

namespace sennit::cli {
namespace {

constexpr int kBadUsage = 2;
constexpr int kOwnFailure = 125;  // as env and timeout have it

CLI::App* add_run(CLI::App& program, RunOptions& options) {
  CLI::App* run = program.add_subcommand("run", "Run a training job with sennit: sennit run [OPTIONS] -- COMMAND...");
  run->add_flag("--no-plugin", options.no_plugin, "Leave NCCL as it is");
  run->add_flag("--no-collnet", options.no_collnet, "Carry NCCL's traffic, but keep its own algorithms");
  run->add_flag("--verbs", options.verbs,
                "Use sennit's verbs, for NCCL and the backend, on hosts with RDMA. It has run only on Soft-RoCE");
  run->add_option("--job", options.job, "The job's name among those that share its hosts")->type_name("NAME");
  run->add_option("--weight", options.weight, "Its weight among them; 1 by default")->type_name("NUMBER");
  run->add_option("--steps", options.steps, "The steps that it has left, so that it may go first")->type_name("COUNT");
  run->add_flag("--no-backend", options.no_backend, "Leave PyTorch's requests for gloo to Gloo");
  CLI::Option* no_overlap = run->add_flag("--no-overlap", options.no_overlap, "Leave DistributedDataParallel as it is");
  run->add_flag("--overlap-cuda", options.overlap_cuda, "Use the overlap layer on GPUs too, where it has never run")
      ->excludes(no_overlap);
  run->add_flag("--verify{8}", options.verify_steps, "Check the first 8 steps, or --verify=STEPS, against plain DDP")
      ->multi_option_policy(CLI::MultiOptionPolicy::TakeLast);
  run->add_option("--profile", options.profile, "Record the script's times and gradients there, for sennit predict")
      ->type_name("FILE")
      ->check([](const std::string& file) { return file.empty() || file[0] == '-' ? "name a file" : ""; });
  CLI::Option* dry_run = run->add_flag("--dry-run", options.dry_run, "Print the variables that would change, and stop");
  run->add_flag("--json", options.json, "Print them as JSON")->needs(dry_run);
  return run;
}

CLI::App* add_doctor(CLI::App& program, bool& json) {
  CLI::App* doctor = program.add_subcommand("doctor", "Check this host; under a launcher, check and compare all hosts");
  doctor->add_flag("--json", json, "Print JSON");
  return doctor;
}

CLI::App* add_settings(CLI::App& program, bool& json) {
  CLI::App* settings = program.add_subcommand("settings", "List every setting with its value, origin and meaning");
  settings->add_flag("--json", json, "Print JSON");
  return settings;
}

CLI::App* add_top(CLI::App& program, TopOptions& options) {
  CLI::App* top = program.add_subcommand("top", "Show the jobs on this host: rates, queues, and whom they wait for");
  top->add_option("--interval", options.interval, "The seconds over which rates are measured; 1 by default")
      ->check(CLI::Range(0.2, 3600.0));
  top->add_flag("--once", options.once, "Print one report, as when the output is no terminal");
  CLI::Option* json = top->add_flag("--json", options.json, "Print one report as JSON");
  top->add_flag("--prometheus", options.prometheus, "Print the counters as Prometheus text")->excludes(json);
  return top;
}

CLI::App* add_topo(CLI::App& program, TopoOptions& options) {
  CLI::App* topo = program.add_subcommand("topo", "Draw a machine's GPUs and NICs, and the rails that sennit chooses");
  topo->add_option("file", options.file, "Another machine, as lstopo --of xml describes it")->type_name("FILE.xml");
  topo->add_option("--ranks", options.ranks, "The ranks on the machine; by default one for each GPU")
      ->check(CLI::Range(1, net::kMostLocalRanks));
  topo->add_flag("--json", options.json, "Print JSON");
  return topo;
}

// An option whose value goes through one of the parsers in units.h.
template <class Value, class Parse>
CLI::Option* add_parsed(CLI::App& command, const std::string& name, Value& value, Parse parse, const char* help) {
  auto take = [&value, parse, name](const std::string& typed) {
    try {
      value = parse(typed);
    } catch (const Error& error) {
      throw CLI::ValidationError(name, error.what());
    }
  };
  return command.add_option_function<std::string>(name, take, help);
}

CLI::App* add_predict(CLI::App& program, PredictOptions& options) {
  CLI::App* predict = program.add_subcommand("predict", "Predict a script's step on more ranks or another network");
  predict->add_option("file", options.file, "A profile from sennit run --profile")->type_name("FILE")->required();
  add_parsed(*predict, "--ranks", options.ranks, parse_rank_counts, "Such as 2,4,64; by default 2 to 64")
      ->type_name("LIST");
  add_parsed(*predict, "--bandwidth", options.bandwidth, parse_bandwidth,
             "Of each rank's link, such as 10gbit or 3GB/s; by default as the profile measured it")
      ->type_name("RATE");
  add_parsed(*predict, "--latency", options.latency, parse_latency,
             "From one rank to another; by default as the profile measured it between hosts, or 50us")
      ->type_name("TIME");
  add_parsed(*predict, "--wire", options.wire, parse_wire, "sennit's SENNIT_WIRE, exact or bf16; by default exact")
      ->type_name("WIRE");
  predict->add_option("--servers", options.servers, "How many reduction servers sennit has; none by default")
      ->check(CLI::Range(0, static_cast<int>(kMostServers)));
  predict->add_option("--plot", options.plot, "Draw the prediction there too")
      ->type_name("FILE.svg")
      ->check([](const std::string& file) {
        return file.ends_with(".svg") || file.ends_with(".SVG") ? ""
                                                                : "the plot is an SVG; name a file that ends in .svg";
      });
  predict->add_flag("--json", options.json, "Print JSON");
  return predict;
}

CLI::App* add_serve(CLI::App& program, ServeOptions& options) {
  CLI::App* serve = program.add_subcommand("serve", "Run a reduction server, for jobs that name it in SENNIT_SERVERS");
  serve->add_option("--port", options.port, text("{} by default; 0 takes any that is free", kServerPort));
  serve->add_option("--listen", options.address, "By default all addresses, or loopback if SENNIT_TOKEN is unset")
      ->type_name("ADDRESS");
  add_parsed(*serve, "--memory", options.memory, parse_server_memory, "The most for the jobs' data; 1G by default")
      ->type_name("SIZE");
  serve->add_option("--max-groups", options.most_groups, "The most groups or communicators at once; 256 by default")
      ->check(CLI::Range(1, 65536));
  add_parsed(*serve, "--speed", options.speed, parse_bandwidth,
             "The link's speed, which sets this server's share; by default what the NICs report")
      ->type_name("RATE");
  return serve;
}

// Where sennit's own words end. CLI11 never sees COMMAND, in which it would find flags and lists.
size_t count_own_words(std::span<char*> words, const CLI::App& run) {
  if (words.size() < 2 || std::string_view(words[1]) != "run") return words.size();
  size_t own = 2;
  while (own < words.size() && words[own][0] == '-' && std::string_view(words[own]) != "--") {
    const CLI::Option* option = run.get_option_no_throw(words[own++]);
    if (option != nullptr && option->get_items_expected_max() > 0 && own < words.size()) ++own;
  }
  return own;
}

// Without the program's name and in reverse, as CLI11 takes them. What a shell has split at a space is joined again.
std::vector<std::string> arguments_in(std::span<char*> words) {
  std::vector<std::string> arguments;
  for (std::string_view word : words.subspan(std::min<size_t>(words.size(), 1))) {
    if (arguments.size() > 2 && arguments[0] == "predict" &&
        continues_value(arguments[arguments.size() - 2], arguments.back(), word)) {
      arguments.back().append(" ").append(word);
    } else {
      arguments.emplace_back(word);
    }
  }
  std::ranges::reverse(arguments);
  return arguments;
}

int refuse(std::string_view reason) {
  (void)std::fputs(text("sennit: {}; see sennit --help or sennit SUBCOMMAND --help\n", printable(reason)).c_str(),
                   stderr);
  return kBadUsage;
}

int dispatch(std::span<char*> words) {
  CLI::App program("Makes distributed training wait less for the network.", "sennit");
  program.set_version_flag("--version", "sennit " SENNIT_VERSION);
  RunOptions options;
  CLI::App* run_command = add_run(program, options);
  bool json = false;
  CLI::App* doctor_command = add_doctor(program, json);
  CLI::App* settings_command = add_settings(program, json);
  TopOptions top_options;
  CLI::App* top_command = add_top(program, top_options);
  TopoOptions topo_options;
  CLI::App* topo_command = add_topo(program, topo_options);
  PredictOptions predict_options;
  CLI::App* predict_command = add_predict(program, predict_options);
  ServeOptions serve_options;
  CLI::App* serve_command = add_serve(program, serve_options);
  program.require_subcommand(0, 1);

  size_t own = count_own_words(words, *run_command);
  try {
    program.parse(arguments_in(words.first(own)));
  } catch (const CLI::Success& help) {
    return program.exit(help);
  } catch (const CLI::ParseError& error) {
    return refuse(error.what());
  }
  if (doctor_command->parsed()) return doctor(json);
  if (settings_command->parsed()) return list_settings(json);
  if (top_command->parsed()) {
    if (std::isnan(top_options.interval)) return refuse("--interval must be from 0.2 to 3600");
    top(top_options);
    return 0;
  }
  if (topo_command->parsed()) {
    topo(topo_options);
    return 0;
  }
  if (predict_command->parsed()) {
    predict(predict_options);
    return 0;
  }
  if (serve_command->parsed()) {
    serve(serve_options);
    return 0;
  }
  if (!run_command->parsed()) return refuse("name a subcommand");

  options.command.assign(words.begin() + own, words.end());
  if (!options.command.empty() && options.command.front() == "--") {
    options.command.erase(options.command.begin());
  } else if (own < words.size() && std::string_view(words[own - 1]) == "--verify" && parse_integer(words[own])) {
    return refuse(text("write --verify={}", words[own]));
  }
  if (options.command.empty() && !options.dry_run) return refuse("name a command to run");
  return run(options);
}

}  // namespace
}  // namespace sennit::cli

int main(int argc, char** argv) {
  try {
    return sennit::cli::dispatch({argv, static_cast<size_t>(argc)});
  } catch (const std::exception& error) {
    (void)std::fprintf(stderr, "sennit: %s\n", sennit::printable(error.what()).c_str());
    return sennit::cli::kOwnFailure;
  }
}
