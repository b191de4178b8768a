#pragma once

#include "cli/top/survey.h"

// A survey for people, for programs, and for Prometheus. docs/top.md describes each.
namespace sennit::cli {

std::string as_text(const Survey& survey);
std::string as_json(const Survey& survey);
std::string as_prometheus(const Survey& survey);

}  // namespace sennit::cli
