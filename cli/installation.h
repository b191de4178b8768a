#pragma once

#include <filesystem>

// Where sennit's other parts are, seen from this program. Both throw, with the cure, if the part is missing.
namespace sennit::cli {

std::filesystem::path library_file();

// The folder of the Python package.
std::filesystem::path python_package();

}  // namespace sennit::cli
