#include "perf/json_report.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <cmath>
#include <nlohmann/json.hpp>

#include "base/error.h"

namespace sennit::perf {
namespace {

constexpr int kFormatVersion = 3;
constexpr const char* kUnfinished = "the run did not finish";

// The format fixes how numbers are spelled, so values are put together as text. Bytes that are not UTF-8 become U+FFFD.
std::string quote(std::string_view words) {
  return nlohmann::json(words).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}
std::string real(double value) { return std::isfinite(value) ? text("{:.6f}", value) : quote("nan"); }
std::string micros(double seconds) { return real(seconds * 1e6); }
std::string boolean(bool value) { return quote(value ? "true" : "false"); }

template <class Items, class Spell>
std::string list(const Items& items, Spell spell) {
  std::string joined;
  for (const auto& item : items) joined += (joined.empty() ? "" : ",") + spell(item);
  return "[" + joined + "]";
}

class Members {
 public:
  Members& add(std::string_view key, const std::string& value) {
    joined_ += text("{}\"{}\":{}", joined_.empty() ? "" : ",", key, value);
    return *this;
  }
  Members& add(std::string_view key, std::integral auto value) { return add(key, std::to_string(value)); }

  const std::string& bare() const { return joined_; }
  std::string object() const { return "{" + joined_ + "}"; }

 private:
  std::string joined_;
};

// Only variables that bear on a run are listed, since no list of names could catch every secret. Even among those, a
// name that suggests one is left out, and so is a value with a user and password in it.
bool is_shown(std::string_view entry) {
  constexpr std::array kStarts = {"NCCL_",        "SENNIT_",       "CUDA_",         "NVIDIA_VISIBLE_DEVICES=",
                                  "UCX_",         "FI_",           "OFI_NCCL_",     "OMPI_COMM_WORLD_",
                                  "OMP_",         "PMI_RANK=",     "PMI_SIZE=",     "SLURM_JOB_ID=",
                                  "SLURM_NTASKS", "SLURM_NNODES=", "SLURM_PROCID=", "SLURM_LOCALID=",
                                  "RANK=",        "WORLD_SIZE=",   "LOCAL_RANK=",   "LOCAL_WORLD_SIZE=",
                                  "MASTER_ADDR=", "MASTER_PORT=",  "PATH=",         "LD_LIBRARY_PATH=",
                                  "LD_PRELOAD="};
  constexpr std::array kSecretWords = {"KEY", "TOKEN", "SECRET", "PASS", "PWD", "CRED", "AUTH", "COOKIE", "PRIVATE"};
  std::string name(entry.substr(0, entry.find('=')));
  std::ranges::transform(name, name.begin(), [](unsigned char letter) { return std::toupper(letter); });
  return std::ranges::any_of(kStarts, [&](const char* start) { return entry.starts_with(start); }) &&
         std::ranges::none_of(kSecretWords, [&](const char* word) { return name.find(word) != std::string::npos; }) &&
         entry.find('@', entry.find("://")) == std::string_view::npos;
}

std::vector<std::string_view> shown_environment() {
  std::vector<std::string_view> shown;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    if (is_shown(*entry)) shown.emplace_back(*entry);
  }
  return shown;
}

std::string device(const RankInfo& info) {
  Members members;
  members.add("rank", info.rank).add("group", info.group).add("pid", info.pid).add("hostname", quote(info.host.get()));
  members.add("device", info.device).add("device_hex", quote(info.bus.get()));
  return members.add("device_info", quote(info.device_name.get())).object();
}

std::string config(const Options& options, const Setup& setup) {
  Members members;
  members.add("nthreads", options.threads).add("ngpus", options.ranks_per_thread);
  members.add("minimum_bytes", options.min_bytes).add("maximum_bytes", options.max_bytes);
  if (options.step_factor > 1) {
    members.add("step_factor", options.step_factor);
  } else {
    members.add("step_bytes", options.step_bytes);
  }
  members.add("warmup_iters", options.warmups).add("iterations", options.iterations);
  members.add("aggregated_iterations", options.aggregated).add("validation", options.checks);
  members.add("graph", options.graph_launches).add("blocking_collectives", boolean(options.blocking != kNonBlocking));
  members.add("per_iter_timing", boolean(options.per_iteration != 0)).add("per_iter_skip", options.skipped_iterations);
  members.add("parallel_init", boolean(options.parallel_init != 0));
  std::vector<RankInfo> firsts;
  for (size_t rank = 0; rank < setup.ranks.size(); rank += options.ranks_per_process()) {
    firsts.push_back(setup.ranks[rank]);
  }
  return members.add("devices", list(firsts, device)).object();
}

std::string measurement(const Options& options, const Measurement& measured) {
  Members members;
  if (options.report_cpu_time != 0) {
    members.add("cpu_time", micros(measured.issuing_seconds));
  } else {
    members.add("time", micros(measured.seconds));
  }
  members.add("alg_bw", real(measured.bandwidth.algorithm)).add("bus_bw", real(measured.bandwidth.bus));
  return members.add("nwrong", measured.wrong ? real(static_cast<double>(*measured.wrong)) : "null").object();
}

std::string iterations(const Options& options, const IterationTimes& times) {
  auto series = [](const std::vector<double>& seconds) { return list(seconds, micros); };
  Members members;
  members.add("skipped_iterations", options.skipped_iterations);
  members.add("min_us", micros(times.least)).add("max_us", micros(times.most)).add("avg_us", micros(times.mean));
  members.add("p50_us", micros(times.median)).add("p95_us", micros(times.p95)).add("p99_us", micros(times.p99));
  members.add("stdev_us", micros(times.deviation)).add("cv_pct", real(times.variation_percent));
  members.add("times_us", series(times.slowest));
  if (times.by_process.size() > 1) members.add("per_process_max_times_us", list(times.by_process, series));
  return members.object();
}

}  // namespace

JsonReport::JsonReport(const Options& options) : options_(options), path_(options.json_path) {
  for (int attempt = 0;; ++attempt) {
    file_ = Descriptor::from([&] { return open(path_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666); });
    if (file_) break;
    if (errno != EEXIST) stop(Exit::kUsage, "-J (--output_file) cannot create '{}': {}", path_, describe_errno(errno));
    path_ = text("{}.{}", options.json_path, attempt);
  }
  Members members;
  members.add("version", kFormatVersion).add("start_time", quote(timestamp()));
  members.add("args", list(options.arguments, quote)).add("env", list(shown_environment(), quote));
  write("{" + members.bare(), kUnfinished);
}

void JsonReport::begin(const Setup& setup) {
  Members members;
  members.add("nccl_version", setup.nccl_version).add("config", config(options_, setup)).add("results", "[");
  in_results_ = true;
  write("," + members.bare(), kUnfinished);
}

void JsonReport::add(const Row& row) {
  constexpr std::array<std::string_view, 2> kKeys = {"out_of_place", "in_place"};
  Members members;
  members.add("size", row.size).add("count", row.count).add("type", quote(row.type)).add("redop", quote(row.op));
  members.add("root", quote(text("{:6}", row.root)));
  for (size_t index = 0; index < kKeys.size(); ++index) {
    const Measurement& measured = row.placements.at(index);
    members.add(kKeys.at(index), measurement(options_, measured));
    if (measured.iterations)
      members.add(text("{}_per_iter", kKeys.at(index)), iterations(options_, *measured.iterations));
  }
  members.add("actual_iterations", options_.iterations).add("experiment_name", quote(""));
  write((std::exchange(has_rows_, true) ? "," : "") + members.object(), kUnfinished);
}

void JsonReport::finish(const Totals& totals) {
  Members bounds;
  bounds.add("count", totals.failed).add("okay", boolean(totals.failed == 0));
  Members average;
  average.add("bandwidth", real(totals.bus_bandwidth));
  average.add("okay", totals.fast_enough ? boolean(*totals.fast_enough) : quote("unchecked"));
  in_results_ = false;
  write("]," + Members().add("out_of_bounds", bounds.object()).add("average_bus_bandwidth", average.object()).bare(),
        "");
}

void JsonReport::fail(const std::string& error) { write("", error); }

void JsonReport::write(const std::string& lasting, const std::string& error) {
  Members ending;
  ending.add("errors", "[" + quote(error) + "]").add("end_time", quote(timestamp()));
  std::string all = lasting + (in_results_ ? "]," : ",") + ending.bare() + "}\n";
  off_t end = lasting_size_;
  for (std::string_view left = all; !left.empty();) {
    ssize_t written = pwrite(file_.get(), left.data(), left.size(), end);
    if (written < 0) fail_system(text("write '{}'", path_));
    left.remove_prefix(written);
    end += written;
  }
  if (ftruncate(file_.get(), end) != 0) fail_system(text("write '{}'", path_));
  lasting_size_ += static_cast<off_t>(lasting.size());
}

}  // namespace sennit::perf
