#include "cli/settings.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/misspellings.h"
#include "base/settings.h"
#include "base/split.h"
#include "cli/nccl_site.h"
#include "cli/output.h"

namespace sennit::cli {
namespace {

struct Entry {
  const SettingRow* row = nullptr;
  std::string_view value;
  std::string_view origin;
};

struct Listing {
  std::vector<Entry> entries;
  std::vector<std::string> warnings;
  std::vector<std::string> errors;
};

// Adds what parsing says.
void judge(const plugin::Lookup& lookup, Listing& listing) {
  try {
    for (const Settings::Remark& remark : parse_settings(lookup).remarks) {
      if (std::ranges::count(listing.warnings, remark.line) == 0) listing.warnings.push_back(remark.line);
    }
  } catch (const Error& error) {
    listing.errors.emplace_back(error.what());
  }
}

// The listing points into `all`.
Listing examine(const Variables& all, const Variables& inherited) {
  Listing listing{.entries = {}, .warnings = misspelled_settings(), .errors = {}};
  for (const SettingRow& row : setting_rows()) {
    auto found = all.find(row.name);
    if (found == all.end() || found->second.find_first_not_of(" \t\r\n") == std::string::npos) {
      listing.entries.push_back({&row, row.fallback, "default"});
      continue;
    }
    std::string_view shown = row.is_secret() ? "hidden" : std::string_view(found->second);
    listing.entries.push_back({&row, shown, inherited.contains(row.name) ? "environment" : "nccl.conf"});
    // Alone, since parsing stops at the first bad value.
    judge(lookup_in({*found}), listing);
  }
  if (listing.errors.empty()) judge(lookup_in(all), listing);
  return listing;
}

std::string indented(std::string_view paragraph) {
  constexpr size_t kWidth = 100;
  std::string lines;
  std::string line = "   ";
  for (const std::string& word : split(paragraph, " ")) {
    if (line.size() + 1 + word.size() > kWidth) lines += std::exchange(line, "   ") + '\n';
    line.append(" ").append(word);
  }
  return lines + line + '\n';
}

std::string as_text(const Listing& listing) {
  std::string report;
  for (const auto& [row, value, origin] : listing.entries) {
    report += text("{}: {} ({})\n", row->name, printable(value), origin);
    report += indented(text("{} Values: {}.", row->meaning, row->values));
  }
  for (const std::string& line : listing.warnings) report += text("warning: {}\n", line);
  for (const std::string& line : listing.errors) report += text("error: {}\n", line);
  return report;
}

std::string as_json(const Listing& listing) {
  using Json = nlohmann::ordered_json;
  Json settings = Json::array();
  for (const auto& [row, value, origin] : listing.entries) {
    settings.push_back({{"name", row->name},
                        {"value", value},
                        {"origin", origin},
                        {"default", row->fallback},
                        {"values", row->values},
                        {"meaning", row->meaning}});
  }
  Json report = {{"settings", settings}, {"warnings", listing.warnings}, {"errors", listing.errors}};
  return report.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

}  // namespace

int list_settings(bool json) {
  const Variables inherited = inherited_variables();
  Variables all = inherited;
  all.merge(read_nccl_files(inherited));
  Listing listing = examine(all, inherited);
  print_report(json ? as_json(listing) : as_text(listing));
  return listing.errors.empty() ? 0 : 1;
}

}  // namespace sennit::cli
