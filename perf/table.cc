#include "perf/table.h"

#include <array>
#include <cerrno>
#include <cmath>

#include "perf/via/nccl_abi.h"

namespace sennit::perf::table {
namespace {

// The release of nccl-tests whose format this is.
constexpr std::string_view kFormatVersion = "2.19.6";

std::string fitted(double value, size_t width) {
  for (int decimals = 2; decimals >= 0; --decimals) {
    std::string digits = text("{:{}.{}f}", value, width, decimals);
    if (digits.size() == width) return "  " + digits;
  }
  return text("  {:{}.{}e}", value, width, width >= 7 ? 1 : 0);
}

std::string mode_lines(const Options& options) {
  constexpr std::array<std::string_view, 4> kBlocking = {
      "", "wait and barrier after each inner iteration (-m)", "wait after each inner iteration (-m), no barrier",
      "wait and barrier after each outer iteration (-n); time excludes barrier"};
  std::string lines;
  if (options.blocking != kNonBlocking) lines += text("# Blocking Enabled: {} \n", kBlocking.at(options.blocking));
  if (options.per_iteration != 0) {
    int skipped = options.skipped_iterations;
    lines += text("# Per-Iteration Report: {} timing; i_* uses max over process rows{} \n",
                  options.via == ViaKind::kNccl ? "CUDA event" : "host clock",
                  skipped > 0 ? text("; summary skips first {} iterations", skipped) : "");
  }
  if (options.parallel_init != 0) lines += "# Parallel Init Enabled: threads call into NcclInitRank concurrently \n";
  return lines;
}

std::string cells(const Options& options, const Measurement& measured) {
  double seconds = options.report_cpu_time != 0 ? measured.issuing_seconds : measured.seconds;
  std::string line = fitted(seconds * 1e6, 7) + fitted(measured.bandwidth.algorithm, 6) +
                     fitted(measured.bandwidth.bus, 6) +
                     (measured.wrong ? text("  {:6g}", static_cast<double>(*measured.wrong)) : "    N/A");
  if (const auto& times = measured.iterations) {
    for (double figure : {times->least * 1e6, times->most * 1e6, times->p99 * 1e6, times->variation_percent}) {
      line += fitted(figure, 7);
    }
  }
  return line;
}

std::string amount(int64_t bytes) {
  constexpr std::array<std::string_view, 4> kUnits = {"B", "KB", "MB", "GB"};
  auto value = static_cast<double>(bytes);
  size_t unit = 0;
  for (; unit + 1 < kUnits.size() && std::abs(value) >= 1024; ++unit) value /= 1024;
  int decimals = static_cast<int>(std::abs(value) < 10) + static_cast<int>(std::abs(value) < 100);
  return text("{:.{}f} {}", value, decimals, kUnits.at(unit));
}

std::string program() { return printable(program_invocation_short_name); }

}  // namespace

std::string header(const Options& options, const Setup& setup) {
  std::string lines = text("# nccl-tests version {} nccl-headers={} nccl-library={}\n# Collective test starting: {}\n",
                           kFormatVersion, nccl::kNcclHeaders, setup.nccl_version, program());
  lines += text(
      "# nThread {} nGpus {} minBytes {} maxBytes {} step: {} warmup iters: {} iters: {} agg iters: {} validation: {} "
      "graph: {} unalign: {}\n",
      options.threads, options.ranks_per_thread, options.min_bytes, options.max_bytes,
      options.step_factor > 1 ? text("{}(factor)", options.step_factor) : text("{}(bytes)", options.step_bytes),
      options.warmups, options.iterations, options.aggregated, options.checks, options.graph_launches, options.unalign);
  lines += mode_lines(options);
  lines += text("# sennit {} --via {}: {}\n", sennit_version(), via_name(options.via.value_or(ViaKind::kEngine)),
                printable(setup.via_description));
  for (const std::string& notice : options.notices) lines += text("# Note: {}\n", printable(notice));
  lines += "#\n# Using devices\n";
  for (const RankInfo& info : setup.ranks) {
    lines +=
        text("#  Rank {:2} Group {:2} Pid {:6} on {:>10} device {:2} [{}] {}\n", info.rank, info.group, info.pid,
             printable(info.host.get()), info.device, printable(info.bus.get()), printable(info.device_name.get()));
  }
  return lines;
}

std::string reduced_size(uint64_t max_bytes) {
  return text("#\n# Reducing maxBytes to {} due to memory limitation\n", max_bytes);
}

std::string columns(const Options& options) {
  std::string titles = text("{:63}{:35}{:18}", "#", "out-of-place", "in-place");
  std::string names = text("  {:>7}   algbw   busbw  #wrong", options.report_cpu_time != 0 ? "cputime" : "time");
  std::string units = "     (us)  (GB/s)  (GB/s)        ";
  if (options.per_iteration != 0) {
    titles = text("{:66}{:62}{}", "#", "out-of-place (+ per-iteration)", "in-place (+ per-iteration)");
    names += "    i_min    i_max    i_p99    i_cv%";
    units += "     (us)     (us)     (us)      (%)";
  }
  bool stamped = options.timestamps != 0;
  return text("#\n{}\n", titles) +
         text("#       size         count      type   redop    root{0}{0} {1}\n", names,
              stamped ? "          timestamp" : "") +
         text("#        (B)    (elements){0:26}{1}{1} {2}\n", "", units, stamped ? "  %Y-%m-%d %H:%M:%S" : "");
}

std::string row(const Options& options, const Row& row) {
  return text("{:12}  {:12}  {:>8}  {:>6}  {:6}{}{}{}\n", row.size, row.count, row.type, row.op, row.root,
              cells(options, row.placements[0]), cells(options, row.placements[1]),
              options.timestamps != 0 ? "  " + timestamp() : "");
}

std::string footer(const Totals& totals) {
  auto verdict = [](bool good) { return good ? "OK" : "FAILED"; };
  return text("# Out of bounds values : {} {}\n# Avg bus bandwidth    : {:g} {}\n#\n# Collective test concluded: {}\n",
              totals.failed, verdict(totals.failed == 0), totals.bus_bandwidth,
              totals.fast_enough ? verdict(*totals.fast_enough) : "", program());
}

std::string memory_usage(int64_t initialization, int64_t buffers, int64_t collectives) {
  return text("# GPU memory usage     : Initialization {} | User-Allocated {} | Collective {} | Total  {}\n",
              amount(initialization), amount(buffers), amount(collectives),
              amount(initialization + buffers + collectives));
}

std::string ending(const std::string& error) {
  return error.empty() ? "#\n\n" : text("#\n# error: {}\n", printable(error));
}

}  // namespace sennit::perf::table
