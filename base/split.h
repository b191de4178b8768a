#pragma once

#include <algorithm>
#include <string>
#include <string_view>
#include <vector>

namespace sennit {

// The non-empty pieces between any of the separators.
inline std::vector<std::string> split(std::string_view whole, std::string_view separators) {
  std::vector<std::string> pieces;
  for (size_t start = 0; start < whole.size();) {
    size_t end = std::min(whole.find_first_of(separators, start), whole.size());
    if (end > start) pieces.emplace_back(whole.substr(start, end - start));
    start = end + 1;
  }
  return pieces;
}

// Appends `item` to a list for people to read.
inline void append_listed(std::string& list, std::string_view item, std::string_view separator = ", ") {
  if (!list.empty()) list += separator;
  list += item;
}

}  // namespace sennit
