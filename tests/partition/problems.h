#pragma once

#include <functional>
#include <random>
#include <string>

#include "collectives/pipeline/planner.h"

// Problems for the pipeline planner, and every answer to a small one.
namespace sennit::pipeline {

// Uneven layers, a few of them frozen, on uneven devices of unlimited memory.
Problem random_problem(std::mt19937& dice, int layers, int stages);

void limit_memory(Problem& problem, Bytes memory);
// Somewhere from the least that would do to what keeping everything takes.
void limit_memory_at_random(Problem& problem, std::mt19937& dice);

std::vector<Cuts> all_cuts(const Problem& problem);
// With every choice of modes that the device allows, whether it fits or not.
void for_all_modes(const Problem& problem, const Slice& slice, const std::function<void(const Stage&)>& visit);

Modes modes_from(std::string_view letters);
std::string letters_of(const Modes& modes);
double slowest_stage(const Plan& plan);

}  // namespace sennit::pipeline
