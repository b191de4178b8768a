#include "net/topology/port_filter.h"

#include <algorithm>
#include <charconv>

#include "base/split.h"

namespace sennit::net {

PortFilter::PortFilter(std::string_view value) : excludes_(value.starts_with('^')) {
  value.remove_prefix(excludes_ ? 1 : 0);
  exact_ = value.starts_with('=');
  value.remove_prefix(exact_ ? 1 : 0);
  for (const std::string& item : split(value, ",")) {
    size_t colon = item.find(':');
    if (colon == 0) continue;
    Entry& entry = entries_.emplace_back(Entry{item.substr(0, colon)});
    if (colon == std::string::npos || colon + 1 == item.size() || item[colon + 1] == ':') continue;
    entry.port = 0;  // what is no number matches no port
    std::from_chars(item.data() + colon + 1, item.data() + item.size(), entry.port);
  }
}

bool PortFilter::names(const Entry& entry, std::string_view device) const {
  return exact_ ? device == entry.name : device.starts_with(entry.name);
}

bool PortFilter::allows(std::string_view device, int port) const {
  auto matches = [&](const Entry& entry) { return names(entry, device) && (entry.port == -1 || entry.port == port); };
  return (entries_.empty() || std::ranges::any_of(entries_, matches)) != excludes_;
}

bool PortFilter::may_allow(std::string_view device) const {
  auto decides = [&](const Entry& entry) { return names(entry, device) && (!excludes_ || entry.port == -1); };
  return (entries_.empty() || std::ranges::any_of(entries_, decides)) != excludes_;
}

}  // namespace sennit::net
