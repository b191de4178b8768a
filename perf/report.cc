#include "perf/report.h"

#include <cstdio>

#include "base/error.h"
#include "perf/table.h"

namespace sennit::perf {

Report::Report(const Options& options, bool speaks) : options_(options), speaks_(speaks) {
  if (speaks && !options.json_path.empty()) json_.emplace(options);
}

void Report::begin(const Setup& setup) {
  std::lock_guard lock(mutex_);
  begun_ = true;
  if (json_) {
    print(text("# Writing JSON output to {}\n", printable(json_->path())));
    json_->begin(setup);
  }
  print(table::header(options_, setup));
}

void Report::print(const std::string& lines) {
  if (!speaks_) return;
  std::lock_guard lock(mutex_);
  if (std::fputs(lines.c_str(), stdout) < 0 || std::fflush(stdout) != 0) fail_system("write to standard output");
}

void Report::add(const Row& row) {
  if (!speaks_) return;
  std::lock_guard lock(mutex_);
  if (json_) json_->add(row);
  print(table::row(options_, row));
}

void Report::finish(const Totals& totals, const std::string& extra) {
  std::lock_guard lock(mutex_);
  if (json_) json_->finish(totals);
  print(table::footer(totals) + extra + table::ending(""));
}

void Report::fail(const std::string& error) {
  std::lock_guard lock(mutex_);
  try {
    if (json_) json_->fail(error);
    if (begun_) print(table::ending(error));
  } catch (const Error& second) {
    if (second.what() != error) complain(second.what());
  }
  speaks_ = false;
  json_.reset();
}

}  // namespace sennit::perf
