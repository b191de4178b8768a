#include "base/misspellings.h"

#include <unistd.h>

#include <algorithm>
#include <cctype>
#include <numeric>

#include "base/settings.h"
#include "base/text.h"

namespace sennit {
namespace {

std::string in_capitals(std::string_view name) {
  std::string capitals(name);
  for (char& letter : capitals) letter = static_cast<char>(std::toupper(static_cast<unsigned char>(letter)));
  return capitals;
}

size_t edit_distance(std::string_view from, std::string_view to) {
  std::vector<size_t> row(to.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (char letter : from) {
    size_t diagonal = row[0]++;
    for (size_t i = 1; i < row.size(); ++i) {
      size_t replaced = diagonal + (letter == to[i - 1] ? 0 : 1);
      diagonal = row[i];
      row[i] = std::min({replaced, row[i] + 1, row[i - 1] + 1});
    }
  }
  return row.back();
}

std::string_view without_prefix(std::string_view name) { return name.substr(name.find('_') + 1); }

bool holds_words(std::string_view whole, std::string_view words) {
  return text("_{}_", whole).find(text("_{}_", words)) != std::string::npos;
}

// SENNIT_IB_HCA is nearest to NCCL_IB_HCA, and SENNIT_LOG_LEVEL to SENNIT_LOG.
std::string_view nearest_setting(std::string_view name) {
  std::string_view typed = without_prefix(name);
  auto distance = [&](const SettingRow& row) {
    std::string_view known = without_prefix(row.name);
    size_t edits = edit_distance(typed, known);
    bool is_part = holds_words(known, typed) || holds_words(typed, known);
    return std::pair(is_part ? std::min<size_t>(edits, 2) : edits, edits);
  };
  return std::ranges::min(setting_rows(), {}, distance).name;
}

// Kubernetes gives every pod such variables for each service, and a service may well be called sennit.
bool describes_a_service(std::string_view name, std::string_view value) {
  auto holds = [&](std::string_view part) { return name.find(part) != std::string_view::npos; };
  return holds("_SERVICE_") || (holds("_PORT") && (value.starts_with("tcp://") || holds("_TCP_")));
}

}  // namespace

std::vector<std::string> misspelled_settings() {
  std::vector<std::string> lines;
  for (char** entry = environ; entry != nullptr && *entry != nullptr; ++entry) {
    std::string_view whole = *entry;
    std::string_view name = whole.substr(0, whole.find('='));
    std::string_view value = whole.substr(std::min(name.size() + 1, whole.size()));
    std::string capitals = in_capitals(name);
    if (!capitals.starts_with("SENNIT_") || value.empty() || describes_a_service(name, value) ||
        std::ranges::count(setting_rows(), name, &SettingRow::name) > 0) {
      continue;
    }
    lines.push_back(text("{} is not a setting and is ignored; the nearest is {}, and `sennit settings` lists them all",
                         printable(name), nearest_setting(capitals)));
  }
  return lines;
}

}  // namespace sennit
