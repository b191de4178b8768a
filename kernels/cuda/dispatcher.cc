#include "kernels/cuda/dispatcher.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "kernels/check.h"
#include "kernels/cuda/catalog.h"

namespace sennit::cuda {
namespace {

using kernels::reject;

// Far beyond any GPU's memory. It keeps a launch's tiles within 32 bits, and its offsets from wrapping.
constexpr uint64_t kMostBytes = uint64_t{1} << 43;

#define SENNIT_NAME(symbol, ...) #symbol,
constexpr std::array kNames = {SENNIT_CUDA_KERNELS(SENNIT_NAME)};

struct Choice {
  uint8_t kernel;
  uint8_t aligned_depth;
  uint8_t shifted_depth;

  uint64_t groups_per_block(const Body& body) const {
    return kThreads * (body.aligned ? aligned_depth : shifted_depth);
  }
};

struct Choices {
  Choice reduce[kDataTypes][kReduceOpsWithBitwise]{};
  Choice convert[kDataTypes][kDataTypes]{};
  uint8_t copy_many = 0;
  uint8_t fill_table = 0;

  template <DataType kType, ReduceOp kOp>
  constexpr void add(Reduce<kType, kOp> code, uint8_t kernel) {
    reduce[static_cast<int>(kType)][static_cast<int>(kOp)] = {kernel, code.kAlignedDepth, code.kShiftedDepth};
  }
  template <DataType kFrom, DataType kTo>
  constexpr void add(Convert<kFrom, kTo> code, uint8_t kernel) {
    convert[static_cast<int>(kFrom)][static_cast<int>(kTo)] = {kernel, code.kAlignedDepth, code.kShiftedDepth};
  }
  constexpr void add(CopyMany /*code*/, uint8_t kernel) { copy_many = kernel; }
  constexpr void add(FillTable /*code*/, uint8_t kernel) { fill_table = kernel; }

  constexpr Choices() {
    uint8_t kernel = 0;
#define SENNIT_ADD(symbol, ...) add(__VA_ARGS__(), kernel++);
    SENNIT_CUDA_KERNELS(SENNIT_ADD)
  }
};
constexpr Choices kChoices;

// The type whose kernel does this reduction.
DataType kernel_type(const kernels::Reduction& how) {
  if (is_bitwise(how.op)) return DataType::kUint8;
  if (!is_signed_integer(how.type) || (how.op != ReduceOp::kSum && how.op != ReduceOp::kProd)) return how.type;
  return how.type == DataType::kInt8 ? DataType::kUint8
         : size_of(how.type) == 4    ? DataType::kUint32
                                     : DataType::kUint64;
}

uint64_t one_of(DataType type) {
  switch (type) {
    case DataType::kFloat16: return Codec<DataType::kFloat16>::narrow(1);
    case DataType::kFloat32: return Codec<DataType::kFloat32>::narrow(1);
    case DataType::kFloat64: return Codec<DataType::kFloat64>::narrow(1);
    case DataType::kBfloat16: return Codec<DataType::kBfloat16>::narrow(1);
    case DataType::kFloat8E4M3: return Codec<DataType::kFloat8E4M3>::narrow(1);
    case DataType::kFloat8E5M2: return Codec<DataType::kFloat8E5M2>::narrow(1);
    default: return 1;
  }
}

// The element that changes no result. For floats that is -0 in a sum, and a NaN in a maximum or minimum.
uint64_t identity_of(const kernels::Reduction& how) {
  const uint64_t sign = uint64_t{1} << (8 * size_of(how.type) - 1);
  switch (how.op) {
    case ReduceOp::kProd: return one_of(how.type);
    case ReduceOp::kMax: return is_float(how.type) ? sign - 1 : is_signed_integer(how.type) ? sign : 0;
    case ReduceOp::kMin: return is_float(how.type) || is_signed_integer(how.type) ? sign - 1 : ~uint64_t{0};
    case ReduceOp::kAnd: return ~uint64_t{0};
    default: return is_float(how.type) ? sign : 0;
  }
}

// A fault in a kernel would end all the process's work on the GPU, so what can be seen here is refused.
void check_range(const void* buffer, size_t count, size_t element_bytes) {
  if (buffer == nullptr) reject("a GPU kernel was given a null buffer");
  if (count > kMostBytes / element_bytes) reject("a GPU kernel was given a length that no memory has");
}

bool starts_vector(const void* buffer, uint64_t offset) { return (address_of(buffer) + offset) % kVectorBytes == 0; }

}  // namespace

Dispatcher::Dispatcher(unsigned blocks) : most_blocks_(blocks) {
  if (blocks == 0 || blocks > INT32_MAX) fail(Fault::kInvalidArgument, "a grid cannot have {} blocks", blocks);
}

std::span<const char* const> Dispatcher::kernel_names() { return kNames; }

unsigned Dispatcher::blocks_for(uint64_t work, uint64_t per_block) const {
  return std::clamp<uint64_t>((work + per_block - 1) / per_block, 1, most_blocks_);
}

void Dispatcher::reduce(const kernels::Reduction& how, std::span<const void* const> inputs, size_t count, void* output,
                        void* echo, Stream stream) const {
  kernels::check(how, inputs.size());
  if (inputs.size() > kMostInputs) {
    fail(Fault::kInvalidArgument, "a reduction on a GPU takes at most {} inputs, not {}", kMostInputs, inputs.size());
  }
  if (count > 0) reduce_from(identity_of(how), how, inputs, count, output, echo, stream);
}

void Dispatcher::scale(DataType type, const void* input, const void* factor, size_t count, void* output,
                       Stream stream) const {
  kernels::check(type);
  if (count == 0) return;
  check_range(factor, 1, size_of(type));
  uint64_t seed = 0;
  std::memcpy(&seed, factor, size_of(type));
  reduce_from(seed, {.type = type, .op = ReduceOp::kProd}, {&input, 1}, count, output, nullptr, stream);
}

void Dispatcher::reduce_from(uint64_t seed, const kernels::Reduction& how, std::span<const void* const> inputs,
                             size_t count, void* output, void* echo, Stream stream) const {
  check_range(output, count, size_of(how.type));
  const DataType type = kernel_type(how);
  const uint32_t size = size_of(type);
  // An echo is likely to be host memory, where small stores cost most.
  const void* anchor = echo != nullptr ? echo : output;
  const uint32_t lead = lead_of(address_of(anchor), size);
  bool aligned = starts_vector(anchor, lead * size) && starts_vector(output, lead * size);
  for (const void* input : inputs) {
    check_range(input, count, size_of(how.type));
    aligned = aligned && starts_vector(input, lead * size);
  }

  const uint64_t elements = count * size_of(how.type) / size;
  ReduceArguments job{.count = elements,
                      .body = body_of(elements, kVectorBytes / size, lead, aligned),
                      .output = address_of(output),
                      .echo = address_of(echo),
                      .table = 0,
                      .seed = seed,
                      .input_count = static_cast<uint32_t>(inputs.size()),
                      .divisor = how.divisor,
                      .inputs = {}};
  const Choice choice = kChoices.reduce[static_cast<int>(type)][static_cast<int>(how.op)];
  const unsigned blocks = blocks_for(job.body.groups, choice.groups_per_block(job.body));
  if (inputs.size() <= kListedInputs) {
    std::ranges::transform(inputs, job.inputs, address_of);
    return launch(choice.kernel, blocks, &job, stream);
  }
  const std::lock_guard lock(table_mutex_);
  job.table = borrow_table(stream);
  fill_table(job.table, inputs, stream);
  launch(choice.kernel, blocks, &job, stream);
  return_table(stream);
}

void Dispatcher::fill_table(Address table, std::span<const void* const> inputs, Stream stream) const {
  static_assert(FillTable::kEntries <= kThreads);
  for (size_t done = 0; done < inputs.size(); done += FillTable::kEntries) {
    const uint32_t count = std::min<size_t>(FillTable::kEntries, inputs.size() - done);
    FillTable::Arguments job{.table = table + done * sizeof(Address), .count = count, .entries = {}};
    std::ranges::transform(inputs.subspan(done, count), job.entries, address_of);
    launch(kChoices.fill_table, 1, &job, stream);
  }
}

void Dispatcher::convert(DataType from, const void* input, double factor, size_t count, DataType to, void* output,
                         Stream stream) const {
  kernels::check(from);
  kernels::check(to);
  if (!is_float(from) || !is_float(to)) {
    fail(Fault::kInvalidArgument, "cannot convert {} to {}: both must be float types", name_of(from), name_of(to));
  }
  if (count == 0) return;
  const uint32_t from_size = size_of(from);
  const uint32_t to_size = size_of(to);
  check_range(input, count, from_size);
  check_range(output, count, to_size);
  if (input == output && from_size != to_size) reject("a conversion in place needs types of one size");

  // Only the narrower type's lead can suit both. If it does not, aligned stores save more than aligned loads.
  const uint32_t output_lead = lead_of(address_of(output), to_size);
  const uint32_t lead = from_size < to_size ? lead_of(address_of(input), from_size) : output_lead;
  const bool aligned = starts_vector(input, lead * from_size) && starts_vector(output, lead * to_size);
  const Body body = body_of(count, kVectorBytes / std::min(from_size, to_size), aligned ? lead : output_lead, aligned);
  const ConvertArguments job{count, body, address_of(input), address_of(output), factor};
  const Choice choice = kChoices.convert[static_cast<int>(from)][static_cast<int>(to)];
  launch(choice.kernel, blocks_for(body.groups, choice.groups_per_block(body)), &job, stream);
}

void Dispatcher::pack(std::span<const Piece> pieces, void* packed, Stream stream) const {
  copy_pieces(pieces, packed, true, stream);
}

void Dispatcher::unpack(std::span<const Piece> pieces, const void* packed, Stream stream) const {
  copy_pieces(pieces, packed, false, stream);
}

void Dispatcher::copy_pieces(std::span<const Piece> pieces, const void* packed, bool packs, Stream stream) const {
  uint64_t total = 0;
  for (const Piece& piece : pieces) {
    if (piece.bytes == 0) continue;
    check_range(piece.tensor, piece.bytes, 1);
    check_range(packed, std::max(piece.offset, total += piece.bytes), 1);
  }

  CopyMany::Arguments job{};
  uint32_t tiles = 0;
  const auto flush = [&] {
    launch(kChoices.copy_many, blocks_for(tiles, kThreads / CopyMany::kWarp), &job, stream);
    job.count = tiles = 0;
  };
  for (const Piece& piece : pieces) {
    if (piece.bytes == 0) continue;
    const Address place = address_of(packed) + piece.offset;
    tiles += (piece.bytes + CopyMany::kTileBytes - 1) / CopyMany::kTileBytes;
    job.from[job.count] = packs ? address_of(piece.tensor) : place;
    job.to[job.count] = packs ? place : address_of(piece.tensor);
    job.bytes[job.count] = piece.bytes;
    job.tiles_so_far[job.count] = tiles;
    if (++job.count == CopyMany::kCopies) flush();
  }
  if (job.count > 0) flush();
}

}  // namespace sennit::cuda
