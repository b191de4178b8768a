#include "perf/options.h"

#include <getopt.h>
#include <strings.h>

#include <algorithm>
#include <array>
#include <climits>
#include <functional>

#include "perf/failure.h"
#include "perf/numbers.h"

namespace sennit::perf {
namespace {

constexpr std::array<std::string_view, 4> kViaNames = {"engine", "collnet", "ring", "nccl"};
constexpr std::array<std::string_view, 2> kBufferNames = {"host", "device"};

// getopt's codes for the flags that have no letter.
constexpr int kRanksFlag = 256;
constexpr int kViaFlag = 257;
constexpr int kBuffersFlag = 258;

struct Flag {
  int letter;
  const char* name;
  const char* help;
  int Options::*number = nullptr;  // null: set_word reads it
  int least = 0;
  int most = INT_MAX;
};

constexpr std::array kFlags = {
    Flag{kRanksFlag, "ranks", "start this many local processes (default: a launcher starts them)",
         &Options::local_ranks, 1, 1024},
    Flag{kViaFlag, "via", "engine, collnet, ring or nccl (nccl with a GPU, else engine)"},
    Flag{kBuffersFlag, "buffers", "host or device, for --via engine (host)"},
    Flag{'t', "nthreads", "threads per process (1)", &Options::threads, 1, 1024},
    Flag{'g', "ngpus", "ranks per thread (1)", &Options::ranks_per_thread, 1, 1024},
    Flag{'b', "minbytes", "first size, with an optional K, M or G (32M)"},
    Flag{'e', "maxbytes", "upper bound of the sizes (32M)"},
    Flag{'i', "stepbytes", "added to the size at each step (1M)"},
    Flag{'f', "stepfactor", "if above 1, multiplies the size at each step instead (1)", &Options::step_factor},
    Flag{'n', "iters", "timed iterations (20)", &Options::iterations, 1},
    Flag{'w', "warmup_iters", "untimed operations at each doubling of the size (1)", &Options::warmups},
    Flag{'m', "agg_iters", "operations in one iteration (1)", &Options::aggregated, 1},
    Flag{'N', "run_cycles", "repeats of the sweep; 0 is endless (1)", &Options::cycles},
    Flag{'c', "check", "checked runs per measurement (1)", &Options::checks},
    Flag{'p', "parallel_init", "1: each thread creates its own communicators (0)", &Options::parallel_init, 0, 1},
    Flag{'o', "op", "sum, prod, max, min, avg, mulsum or all (sum)"},
    Flag{'d', "datatype", "[u]int8, [u]int32, [u]int64, half, float, double, bfloat16, f8e4m3, f8e5m2 or all (float)"},
    Flag{'r', "root", "the root, or all or -1 for each in turn (0)", &Options::root, kEveryRoot},
    Flag{'z', "blocking", "1: wait and barrier per operation; 2: wait only; 3: wait, untimed barrier per iteration (0)",
         &Options::blocking, 0, 3},
    Flag{'a', "average", "time of 0: rank 0; 1: the mean; 2: the fastest; 3: the slowest (1)", &Options::average, 0, 3},
    Flag{'C', "report_cputime", "1: show the time spent issuing (0)", &Options::report_cpu_time, 0, 1},
    Flag{'I', "per_iter_timing", "1: per-iteration statistics (0)", &Options::per_iteration, 0, 1},
    Flag{'K', "per_iter_skip", "leading iterations left out of them (0)", &Options::skipped_iterations},
    Flag{'T', "timeout", "seconds allowed for one wait; 0 is no limit (0)", &Options::timeout, 0, 1'000'000'000},
    Flag{'u', "unalign", "shift both buffers by this many elements (0)", &Options::unalign, 0, 1 << 20},
    Flag{'S', "report_timestamps", "1: the local time on each row (0)", &Options::timestamps, 0, 1},
    Flag{'J', "output_file", "also write the results to this file, whose name ends in .json"},
    Flag{'R', "local_register", "GPU: 1 registers the buffers, 2 as symmetric windows (0)", &Options::registration, 0,
         2},
    Flag{'y', "stream_null", "GPU: 1 uses the default stream (0)", &Options::null_stream, 0, 1},
    Flag{'G', "cudagraph", "GPU: capture the loop and replay it this many times (0)", &Options::graph_launches},
    Flag{'M', "memory", "GPU: 1 reports the memory used (0)", &Options::report_memory, 0, 1},
    Flag{'x', "cta_policy", "GPU: NCCL's CTA policy, 0 to 2 (unset)", &Options::cta_policy, 0, 2},
    Flag{'D', "device_implementation", "GPU: device-API kernel; only 0 is available", &Options::device_implementation},
    Flag{'V', "device_cta_count", "GPU: that kernel's CTAs (16)", &Options::device_ctas, 1, 128},
};

const Flag& flag_for(int letter) { return *std::ranges::find(kFlags, letter, &Flag::letter); }

std::string spelling(const Flag& flag) {
  if (flag.letter >= kRanksFlag) return text("--{}", flag.name);
  return text("-{} (--{})", static_cast<char>(flag.letter), flag.name);
}

uint64_t read_size(const Flag& flag, const std::string& value) {
  std::optional<uint64_t> size = parse_byte_count(value);
  if (!size)
    stop(Exit::kBadSize, "{} '{}' is not a size; use a number and an optional K, M or G", spelling(flag), value);
  return *size;
}

// One choice by its name, or all of them. An unknown name gives the fallback, as in nccl-tests.
template <class Choice>
std::vector<Choice> read_choices(const std::string& value, int count, std::string_view (*name)(Choice), Choice fallback,
                                 Options& options) {
  std::vector<Choice> choices;
  for (int index = 0; index < count; ++index) {
    auto choice = static_cast<Choice>(index);
    if (value == "all" || value == name(choice)) choices.push_back(choice);
  }
  if (!choices.empty()) return choices;
  options.notices.push_back(text("'{}' is invalid (see --help), defaulting to {}", value, name(fallback)));
  return {fallback};
}

ViaKind read_via(const std::string& value) {
  const auto* found = std::ranges::find(kViaNames, value);
  if (found == kViaNames.end()) stop(Exit::kUsage, "--via '{}' is not valid; use engine, collnet, ring or nccl", value);
  return static_cast<ViaKind>(found - kViaNames.begin());
}

Buffers read_buffers(const std::string& value) {
  const auto* found = std::ranges::find(kBufferNames, value);
  if (found == kBufferNames.end()) stop(Exit::kUsage, "--buffers '{}' is not valid; use host or device", value);
  return static_cast<Buffers>(found - kBufferNames.begin());
}

std::string_view buffers_name(Buffers buffers) { return kBufferNames.at(static_cast<size_t>(buffers)); }
Buffers usual_buffers(ViaKind via) { return via == ViaKind::kNccl ? Buffers::kDevice : Buffers::kHost; }

void set_word(const Flag& flag, const std::string& value, Options& options) {
  switch (flag.letter) {
    case 'b': options.min_bytes = read_size(flag, value); break;
    case 'e': options.max_bytes = read_size(flag, value); break;
    case 'i': options.step_bytes = read_size(flag, value); break;
    case 'o': options.ops = read_choices(value, kOps, op_name, Op::kSum, options); break;
    case 'd': options.types = read_choices(value, kDataTypes, type_name, DataType::kFloat32, options); break;
    case 'J': options.json_path = value; break;
    case kBuffersFlag: options.buffers = read_buffers(value); break;
    default: options.via = read_via(value);
  }
}

void set_number(const Flag& flag, const std::string& value, Options& options) {
  std::optional<int64_t> number = flag.letter == 'r' && value == "all" ? kEveryRoot : parse_c_integer(value);
  if (!number || *number < flag.least || *number > flag.most) {
    stop(Exit::kUsage, "{} '{}' is not valid; use a whole number from {} to {}", spelling(flag), value, flag.least,
         flag.most);
  }
  options.*flag.number = static_cast<int>(*number);
}

void read_flags(std::span<char*> arguments, Options& options) {
  std::string letters = "+:h";
  std::vector<option> names = {{"help", no_argument, nullptr, 'h'}};
  for (const Flag& flag : kFlags) {
    if (flag.letter < kRanksFlag) letters += {static_cast<char>(flag.letter), ':'};
    names.push_back({flag.name, required_argument, nullptr, flag.letter});
  }
  names.push_back({});
  auto count = static_cast<int>(arguments.size());
  while (!options.help && optind < count) {
    int position = optind;
    int letter = getopt_long(count, arguments.data(), letters.c_str(), names.data(), nullptr);
    if (letter == 'h') {
      options.help = true;
    } else if (letter == ':') {
      stop(Exit::kUsage, "{} needs a value", spelling(flag_for(optopt)));
    } else if (letter == '?' || letter == -1) {
      stop(Exit::kUsage, "'{}' is not a known flag; see --help", arguments[position]);
    } else {
      const Flag& flag = flag_for(letter);
      (flag.number != nullptr ? set_number : set_word)(flag, optarg, options);
    }
  }
}

std::optional<Split> parse_split(const std::string& rule) {
  constexpr std::array<std::string_view, 8> kWords = {"AND", "OR", "MOD", "DIV", "&", "|", "%", "/"};
  size_t start = std::min(rule.find_first_not_of(' '), rule.size());
  for (size_t index = 0; index < kWords.size(); ++index) {
    if (strncasecmp(rule.c_str() + start, kWords[index].data(), kWords[index].size()) != 0) continue;
    std::string digits = rule.substr(start + kWords[index].size());
    digits.erase(0, digits.find_first_not_of(' '));
    auto operand = digits.starts_with("0b") ? parse_c_integer(digits.substr(2), 2) : parse_c_integer(digits);
    char operation = kWords[4 + index % 4][0];
    int least = operation == '%' || operation == '/' ? 1 : 0;
    if (operand && *operand >= least && *operand <= INT_MAX) return Split{operation, static_cast<int>(*operand)};
  }
  return std::nullopt;
}

Split read_split() {
  if (auto mask = variable("NCCL_TESTS_SPLIT_MASK")) {
    int64_t bits = parse_c_integer(*mask, 16).value_or(-1);
    if (bits < 0) stop(Exit::kUsage, "NCCL_TESTS_SPLIT_MASK='{}' is not valid; use a hexadecimal number", *mask);
    return {'&', static_cast<int>(bits & INT_MAX)};
  }
  std::string rule = variable("NCCL_TESTS_SPLIT").value_or("AND 0");
  std::optional<Split> split = parse_split(rule);
  if (!split) stop(Exit::kUsage, "NCCL_TESTS_SPLIT='{}' is not valid; use AND, OR, MOD or DIV and a number", rule);
  return *split;
}

TrafficRule read_traffic() {
  TrafficRule rule;
  rule.spread = real_variable("NCCL_TESTS_ALLTOALLV_SPREAD", 0, 1).value_or(1);
  rule.scale = real_variable("NCCL_TESTS_ALLTOALLV_MATRIX_SCALE", 0, 1e12).value_or(1);
  rule.print_summary = integer_variable("NCCL_TESTS_ALLTOALLV_PRINT_SUMMARY", 0, 1).value_or(0) != 0;
  if (auto path = variable("NCCL_TESTS_ALLTOALLV_MATRIX_FILE")) rule.matrix = read_matrix(*path, rule.scale);
  return rule;
}

void read_variables(Options& options) {
  if (auto device = integer_variable("NCCL_TESTS_DEVICE", 0, 1023)) options.first_device = static_cast<int>(*device);
  options.least_bandwidth = real_variable("NCCL_TESTS_MIN_BW", 0, 1e12);
  options.split = read_split();
  if (options.collective == Collective::kAllToAllV) options.traffic = read_traffic();
}

void check_combination(const Options& options) {
  ViaKind via = options.via.value_or(ViaKind::kEngine);
  if (via != ViaKind::kEngine && options.buffers && *options.buffers != usual_buffers(via)) {
    stop(Exit::kUsage, "--via {} cannot use --buffers {}; --via engine can", via_name(via),
         buffers_name(*options.buffers));
  }
  if (options.min_bytes == 0) stop(Exit::kBadSize, "-b (--minbytes) is 0; start at 1 byte or more");
  if (options.min_bytes > options.max_bytes) {
    stop(Exit::kBadSize, "-b (--minbytes) {} is above -e (--maxbytes) {}", options.min_bytes, options.max_bytes);
  }
  if (options.step_bytes == 0 && options.step_factor <= 1) {
    stop(Exit::kBadSize, "-i (--stepbytes) 0 never reaches -e; give a larger step, or -f 2");
  }
  if (options.device_implementation != 0 && options.registration != kSymmetric) {
    stop(Exit::kBadSize, "-D (--device_implementation) {} needs -R 2", options.device_implementation);
  }
  if (options.per_iteration != 0 && options.skipped_iterations >= options.iterations) {
    stop(Exit::kUsage, "-K (--per_iter_skip) {} leaves none of the {} iterations", options.skipped_iterations,
         options.iterations);
  }
  if (!options.traffic.matrix.empty() && options.min_bytes != options.max_bytes) {
    stop(Exit::kUsage, "NCCL_TESTS_ALLTOALLV_MATRIX_FILE fixes the size; make -b and -e equal");
  }
}

// Puts each of these flags back to its default, with a notice if it had another value.
void turn_off(Options& options, std::string_view letters, const std::string& reason) {
  const Options defaults;
  for (char letter : letters) {
    const Flag& flag = flag_for(letter);
    int value = std::exchange(options.*flag.number, defaults.*flag.number);
    if (value != defaults.*flag.number) {
      options.notices.push_back(text("-{} {} has no effect {}", letter, value, reason));
    }
  }
}

bool names_json_file(const std::string& path) {
  constexpr std::string_view kEnding = ".json";
  return path.size() >= kEnding.size() && strcasecmp(&path[path.size() - kEnding.size()], kEnding.data()) == 0;
}

template <class Choice>
std::string_view choice_name(const std::vector<Choice>& choices, std::string_view (*name)(Choice)) {
  return choices.size() > 1 ? "all" : name(choices.front());
}

size_t digest(const TrafficRule& rule) {
  std::string all;
  for (const auto& row : rule.matrix) {
    for (uint64_t bytes : row) all += text("{},", bytes);
  }
  return std::hash<std::string>()(all);
}

}  // namespace

std::string_view via_name(ViaKind via) { return kViaNames.at(static_cast<size_t>(via)); }

int Split::group_of(int process) const {
  switch (operation) {
    case '|': return process | operand;
    case '%': return process % operand;
    case '/': return process / operand;
    default: return process & operand;
  }
}

Options read_options(Collective collective, std::span<char*> arguments) {
  Options options;
  options.collective = collective;
  options.arguments.assign(arguments.begin(), arguments.end());
  read_flags(arguments, options);
  if (options.help) return options;
  read_variables(options);
  check_combination(options);
  return options;
}

void settle_options(Options& options, ViaKind via) {
  options.via = via;
  options.buffers = options.buffers.value_or(usual_buffers(via));
  if (options.buffers == Buffers::kHost) {
    turn_off(options, "RyGMxDV", text("with --via {}: it is for GPUs", via_name(via)));
  } else if (via != ViaKind::kNccl) {
    turn_off(options, "RGxDV", text("with --via {}: it is for NCCL", via_name(via)));
  }
  if (options.device_implementation == 0) turn_off(options, "V", "without -D");
  if (options.graph_launches > 0) turn_off(options, "Iz", "with -G");
  if (options.per_iteration == 0) turn_off(options, "K", "without -I 1");
  const CollectiveTraits& shape = traits(options.collective);
  if (!shape.rooted) turn_off(options, "r", text("on {}, which has no root", shape.name));
  if (!shape.reduces && options.ops != std::vector{Op::kSum}) {
    options.notices.push_back(
        text("-o {} has no effect on {}, which does not reduce", choice_name(options.ops, op_name), shape.name));
    if (options.collective != Collective::kSendReceive) options.ops = {Op::kSum};
  }
  if (!options.json_path.empty() && !names_json_file(options.json_path)) {
    options.notices.push_back(text("-J {} has no effect: the name must end in .json", options.json_path));
    options.json_path.clear();
  }
}

std::vector<std::string> shared_terms(const Options& options) {
  std::vector<std::string> terms = {
      text("the program {}_perf", traits(options.collective).name),
      text("--via {}", via_name(options.via.value_or(ViaKind::kEngine))),
      text("--buffers {}", buffers_name(options.buffers.value_or(Buffers::kHost))),
      text("{} {}", spelling(flag_for('b')), options.min_bytes),
      text("{} {}", spelling(flag_for('e')), options.max_bytes),
      text("{} {}", spelling(flag_for('i')), options.step_bytes),
      text("{} {}", spelling(flag_for('o')), choice_name(options.ops, op_name)),
      text("{} {}", spelling(flag_for('d')), choice_name(options.types, type_name)),
      text("NCCL_TESTS_SPLIT {}{}", options.split.operation, options.split.operand),
      text("NCCL_TESTS_ALLTOALLV_SPREAD {}", options.traffic.spread),
      text("NCCL_TESTS_ALLTOALLV_MATRIX_FILE with digest {:x}", digest(options.traffic)),
  };
  for (const Flag& flag : kFlags) {
    if (flag.number != nullptr) terms.push_back(text("{} {}", spelling(flag), options.*flag.number));
  }
  return terms;
}

std::string usage(const Options& options) {
  std::string lines = text("USAGE: {}_perf [FLAG VALUE]...\n", traits(options.collective).name);
  for (const Flag& flag : kFlags) {
    std::string letter = flag.letter < kRanksFlag ? text("-{},", static_cast<char>(flag.letter)) : "";
    lines += text("  {:>3}--{:<22} {}\n", letter, flag.name, flag.help);
  }
  return lines + text("  -h,--{:<22} this text\n", "help");
}

}  // namespace sennit::perf
