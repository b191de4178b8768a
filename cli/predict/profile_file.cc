#include "cli/predict/profile_file.h"

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <map>
#include <memory>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "collectives/training/scaling.h"

namespace sennit::cli {
namespace {

using Json = nlohmann::json;
using training::Bytes;
using training::Time;

constexpr int kVersion = 1;
constexpr std::string_view kCure = "record it again with sennit run --profile";

// Far beyond any real script, and low enough that no sum overflows.
constexpr double kMostSeconds = 1e6;
constexpr double kMostBytes = 0x1p43;
constexpr double kMostCopySeconds = 1e-5;
constexpr double kMostLinkSeconds = 1e-2;
constexpr double kMostCount = 1 << 30;

// A value with the way to it. Each reader throws if the value is not of its kind.
class Field {
 public:
  Field(const Json& value, const std::string& file, std::string path = "")
      : value_(value), file_(file), path_(std::move(path)) {}

  Field operator[](const char* name) const {
    if (!value_.is_object()) refuse("an object");
    const std::string path = path_.empty() ? name : text("{}.{}", path_, name);
    auto found = value_.find(name);
    if (found == value_.end()) damaged(text("{} is missing", path));
    return {*found, file_, path};
  }

  std::vector<Field> items() const {
    if (!value_.is_array() || value_.empty()) refuse("a list of one or more");
    std::vector<Field> items;
    for (const Json& item : value_) items.emplace_back(item, file_, text("{}[{}]", path_, items.size()));
    return items;
  }

  bool is_null() const { return value_.is_null(); }

  bool flag() const {
    if (!value_.is_boolean()) refuse("true or false");
    return value_.get<bool>();
  }

  const std::string& words() const {
    if (!value_.is_string()) refuse("a string");
    return value_.get_ref<const std::string&>();
  }

  // The place of its word among these.
  int choice(std::initializer_list<std::string_view> choices) const {
    const auto* found = std::ranges::find(choices, words());
    if (found != choices.end()) return static_cast<int>(found - choices.begin());
    std::string listed;
    for (std::string_view choice : choices) listed += text("{}\"{}\"", listed.empty() ? "" : " or ", choice);
    refuse(listed);
  }

  double number(double least, double most) const {
    if (!is_within(least, most)) refuse(text("a number from {:g} to {:g}", least, most));
    return value_.get<double>();
  }

  int64_t whole(double least, double most) const {
    if (!is_within(least, most) || std::fmod(value_.get<double>(), 1) != 0) {
      refuse(text("a whole number from {:.0f} to {:.0f}", least, most));
    }
    return std::llround(value_.get<double>());
  }

  Time time() const { return std::llround(number(0, kMostSeconds) * 1e9); }

  Time time_within(Time length, std::string_view name) const {
    if (time() > length) refuse(text("at most {}, which is {:g}", name, static_cast<double>(length) / 1e9));
    return time();
  }

  [[noreturn]] void damaged(std::string_view cause) const {
    fail(Fault::kInvalidArgument, "{} is damaged: {}; {}", file_, cause, kCure);
  }

 private:
  bool is_within(double least, double most) const {
    return value_.is_number() && value_.get<double>() >= least && value_.get<double>() <= most;
  }

  [[noreturn]] void refuse(std::string_view wanted) const {
    constexpr size_t kLongestShown = 40;
    std::string shown = value_.is_array() ? "a list" : "an object";
    if (value_.is_primitive() || value_.empty()) shown = value_.dump(-1, ' ', true);
    if (shown.size() > kLongestShown) shown = shown.substr(0, kLongestShown) + "...";
    damaged(text("{} is {}, and must be {}", path_, shown, wanted));
  }

  const Json& value_;
  const std::string& file_;
  std::string path_;
};

Json parse_file(const std::string& path) {
  auto close = [](FILE* file) { (void)std::fclose(file); };
  const std::unique_ptr<FILE, decltype(close)> file(std::fopen(path.c_str(), "re"), close);
  const int first = file ? std::fgetc(file.get()) : EOF;
  if (!file || std::ferror(file.get()) != 0) fail_system(text("read the profile {}", path));
  if (first == EOF) fail(Fault::kInvalidArgument, "{} is empty; {}", path, kCure);
  if (first == 0xff || first == 0xfe) fail(Fault::kInvalidArgument, "{} is in UTF-16; save it as UTF-8", path);
  (void)std::ungetc(first, file.get());
  try {
    return Json::parse(file.get());
  } catch (const Json::exception& error) {
    if (first == '{' && std::feof(file.get()) != 0) {
      fail(Fault::kInvalidArgument, "{} is damaged: its JSON is cut short; copy it again, or {}", path, kCure);
    }
    // Less the library's own prefix, and its quote from the file, which may be of any length.
    std::string_view cause = error.what();
    cause = cause.substr(cause.find("] ") + 2, 200);
    fail(Fault::kInvalidArgument, "{} is not valid JSON ({}); {}", path, cause.substr(0, cause.find("; last read")),
         kCure);
  }
}

void check_format(const Json& document, const std::string& path) {
  auto format = document.find("format");
  if (format == document.end() || *format != kProfileFormat) {
    fail(Fault::kInvalidArgument,
         "{} is not a profile: it lacks \"format\": \"{}\"; record one with sennit run --profile", path,
         kProfileFormat);
  }
  if (int64_t version = Field(document, path)["version"].whole(1, kMostCount); version > kVersion) {
    fail(Fault::kInvalidArgument,
         "{} is a profile of version {}, from a newer sennit, and this one reads version {}; upgrade sennit, or {}",
         path, version, kVersion, kCure);
  }
}

void read_gradients(const Field& tensors, training::Profile& profile) {
  std::map<std::string, int> kinds;
  double bytes = 0;
  for (const Field& tensor : tensors.items()) {
    profile.gradients.push_back({.bytes = tensor["bytes"].whole(0, kMostBytes),
                                 .used = tensor["used_s"].time_within(profile.forward, "forward_s"),
                                 .ready = tensor["ready_s"].time_within(profile.backward, "backward_s"),
                                 .kind = kinds.try_emplace(tensor["type"].words(), kinds.size()).first->second,
                                 .float32 = tensor["type"].words() == "float32"});
    bytes += profile.gradients.back().bytes;
  }
  if (bytes == 0 || bytes > kMostBytes) tensors.damaged(text("its tensors come to {:.0f} bytes", bytes));
}

training::DdpSettings read_ddp(const Field& ddp) {
  std::vector<Bytes> limits;
  for (const Field& limit : ddp["bucket_bytes"].items()) limits.push_back(limit.whole(0, 0x1p62));
  return {limits, ddp["rebuilds_buckets"].flag(), ddp["copies_back"].flag()};
}

training::Measurement read_link(const Field& link) {
  const int64_t ranks = link["ranks"].whole(1, kMostCount);
  return {.carrier = static_cast<training::Carrier>(link["carrier"].choice({"gloo", "nccl", "sennit"})),
          .ranks = static_cast<int>(ranks),
          .hosts = static_cast<int>(link["hosts"].whole(1, static_cast<double>(ranks))),
          .cost = {link["start_s"].time(), link["per_byte_s"].number(ranks > 1 ? 1e-15 : 0, kMostLinkSeconds) * 1e9}};
}

}  // namespace

ProfileFile read_profile(const std::string& path) {
  const Json document = parse_file(path);
  check_format(document, path);
  const Field root(document, path);
  training::Profile profile;
  profile.on_gpu = root["device"].choice({"cpu", "cuda"}) == 1;
  profile.forward = root["forward_s"].time();
  profile.backward = root["backward_s"].time();
  profile.before_update = root["before_update_s"].time();
  profile.update = root["update_s"].time();
  profile.after_update = root["after_update_s"].time();
  if (profile.step() == 0) root.damaged("its step takes no time");
  profile.copy_per_byte = root["copy_per_byte_s"].number(0, kMostCopySeconds) * 1e9;
  profile.needs_norms = root["needs_norms"].flag();
  profile.overlap = static_cast<training::Overlap>(root["overlap"].choice({"none", "backward", "both"}));
  if (!root["ddp"].is_null()) profile.ddp = read_ddp(root["ddp"]);
  if (!root["link"].is_null()) profile.link = read_link(root["link"]);
  read_gradients(root["tensors"], profile);
  if (root["under_overlap"].flag()) training::take_out_overlap_layer(profile);
  return {std::move(profile), root["overlap_cause"].words()};
}

}  // namespace sennit::cli
