#pragma once

namespace sennit::cli {

struct TopOptions {
  double interval = 1;
  bool once = false;
  bool json = false;
  bool prometheus = false;
};

// On a terminal, and without a flag that asks for one report, it runs until interrupted.
void top(const TopOptions& options);

}  // namespace sennit::cli
