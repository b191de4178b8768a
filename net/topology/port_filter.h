#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace sennit::net {

// NCCL_IB_HCA as NCCL reads it: [^][=]DEVICE[:PORT[:IGNORED]],...
class PortFilter {
 public:
  explicit PortFilter(std::string_view value);

  bool allows(std::string_view device, int port) const;

  // False if no port of the device can be allowed, so that it need not be opened.
  bool may_allow(std::string_view device) const;

 private:
  struct Entry {
    std::string name;
    int port = -1;  // -1: all
  };

  bool names(const Entry& entry, std::string_view device) const;

  bool excludes_ = false;
  bool exact_ = false;
  std::vector<Entry> entries_;
};

}  // namespace sennit::net
