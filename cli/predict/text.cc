#include "base/text.h"

#include <algorithm>
#include <array>
#include <set>

#include "cli/predict/units.h"
#include "cli/predict/views.h"

namespace sennit::cli {
namespace {

using training::Limit;

struct LimitWords {
  const char* name;
  const char* meaning;
};

constexpr std::array<LimitWords, 5> kLimits = {{
    {"compute", "the network adds at most 5% to the step"},
    {"overhead", "handling the gradients costs the host more than the network does; for sennit, try --no-overlap"},
    {"bandwidth", "the gradients take longer to send than the compute that can hide them"},
    {"late gradients", "most of the wait is for gradients that are ready too late to be hidden"},
    {"latency", "starting the collectives costs more than moving their bytes"},
}};

const LimitWords& words_for(Limit limit) { return kLimits.at(static_cast<size_t>(limit)); }

std::string counted(size_t count, std::string_view noun) { return text("{} {}{}", count, noun, count == 1 ? "" : "s"); }

std::string describe_model(const training::Profile& profile) {
  double bytes = 0;
  for (const training::Gradient& gradient : profile.gradients) bytes += gradient.bytes;
  return text("Gradients: {} in {}, on the {}\nOne rank:  {} a step, with {} of forward and {} of backward\n",
              name_bytes(bytes), counted(profile.gradients.size(), "tensor"), profile.on_gpu ? "GPU" : "CPU",
              name_time(profile.step()), name_time(profile.forward), name_time(profile.backward));
}

std::string describe_network(const Forecast& forecast) {
  auto remark = [&](Origin origin) -> std::string {
    if (origin != Origin::kProfile) return origin == Origin::kDefault ? " (assumed)" : "";
    return text(" (measured on {})", counted(forecast.file.profile.link->hosts, "host"));
  };
  return text("Network:   {} for each rank{}, with {} of latency{}\n", name_bandwidth(forecast.network.bandwidth),
              remark(forecast.bandwidth_origin), name_time(forecast.network.latency), remark(forecast.latency_origin));
}

std::string describe_wire(const Forecast& forecast) {
  if (forecast.network.wire == Wire::kExact) return "";
  const double share = training::share_sent(forecast.file.profile, forecast.network.wire);
  if (share == 1) return "Wire:      bf16 changes nothing, since under 1 MiB of the gradients are float32\n";
  return text("Wire:      bf16, on which sennit sends {:.0f}% of the bytes{}\n", 100 * share,
              forecast.file.profile.on_gpu ? " of an all-reduce through CollNet" : "");
}

std::string describe_servers(const Forecast& forecast) {
  if (forecast.network.servers == 0) return "";
  return text("Servers:   {} for sennit, each on such a link; they help three ranks or more\n",
              forecast.network.servers);
}

std::string describe_overlap(const ProfileFile& file) {
  if (file.profile.overlap == training::Overlap::kBoth)
    return file.profile.on_gpu ? "sennit:    with --overlap-cuda\n" : "";
  return text("sennit:    {}, since {}\n",
              file.profile.overlap == training::Overlap::kNone ? "keeps DDP's buckets" : "overlaps only with backward",
              printable(file.overlap_cause));
}

std::string line(std::string_view ranks, std::string_view trainer, std::string_view step, std::string_view factor,
                 std::string_view limit, std::string_view enough) {
  return text("{:>7}  {:<7} {:>9}  {:>14}  {:<14}  {:>16}\n", ranks, trainer, step, factor, limit, enough);
}

std::string line(std::string_view ranks, std::string_view trainer, const training::Prediction& prediction) {
  return line(ranks, trainer, name_time(prediction.step), text("{:.3f}", prediction.scaling_factor),
              name_of(prediction.limit),
              prediction.enough_bandwidth > 0 ? name_bandwidth(prediction.enough_bandwidth) : "-");
}

}  // namespace

const char* name_of(Limit limit) { return words_for(limit).name; }

std::string forecast_as_text(const Forecast& forecast) {
  std::string report = describe_model(forecast.file.profile) + describe_network(forecast) + describe_wire(forecast) +
                       describe_servers(forecast) + describe_overlap(forecast.file) + "\n";
  report += line("Ranks", "", "Step", "Scaling factor", "Limited by", "Enough bandwidth");
  std::set<Limit> limits;
  for (const Forecast::Row& row : forecast.rows) {
    report += line(std::to_string(row.ranks), "DDP", row.ddp) + line("", "sennit", row.sennit);
    limits.insert({row.ddp.limit, row.sennit.limit});
  }
  report +=
      "\nScaling factor: one rank's step over this step, with the same batch on each rank.\n"
      "Enough bandwidth: beyond it, a faster link gains under 1%.\n";
  for (Limit limit : limits) report += text("Limited by {}: {}.\n", name_of(limit), words_for(limit).meaning);
  return report;
}

}  // namespace sennit::cli
