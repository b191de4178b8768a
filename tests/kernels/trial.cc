#include "tests/kernels/trial.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <sstream>
#include <stdexcept>

#include "tests/kernels/reference.h"

namespace sennit::kernels::test {
namespace {

constexpr size_t kLineBytes = 64;
constexpr std::byte kGuard{0xa5};

uint64_t all_bits(DataType type) { return ~uint64_t{0} >> (64 - 8 * size_of(type)); }

uint64_t tame_element(DataType type, Random& random) {
  if (!is_float(type)) return (random() | 1) & all_bits(type);
  const double magnitude = std::exp2(std::uniform_real_distribution(-0.25, 0.25)(random));
  return reference::encode(type, random() % 2 == 0 ? magnitude : -magnitude);
}

// Zeros, subnormals, the largest values, infinities and NaNs, signalling ones included; or the ends of an integer's
// range.
uint64_t awkward_element(DataType type, Random& random) {
  const uint64_t magnitude = all_bits(type) >> 1;
  const uint64_t top = is_float(type) ? reference::encode(type, INFINITY) : magnitude - 1;
  const std::array<uint64_t, 8> choices = {0, 0, 1, 3, top - 1, top, top + 1, magnitude};
  const uint64_t choice = choices[random() % choices.size()];
  return random() % 2 == 0 ? choice : choice | (magnitude + 1);
}

std::string describe(const Reduction& how, size_t inputs, size_t count, const Placement& where) {
  std::ostringstream out;
  out << name_of(how.op) << " of " << inputs << " x " << count << ' ' << name_of(how.type) << ", divisor "
      << how.divisor << (how.store == Store::kStreaming ? ", streaming" : "")
      << (where.output_is_input ? ", in place" : "") << ", offsets " << where.output_offset << " and "
      << where.input_offset;
  return out.str();
}

}  // namespace

Elements wild_elements(DataType type, size_t count, Random& random) {
  Elements elements(count);
  for (uint64_t& element : elements) {
    switch (random() % 4) {
      case 0: element = random() & all_bits(type); break;
      case 1: element = awkward_element(type, random); break;
      default: element = tame_element(type, random);
    }
  }
  return elements;
}

Elements tame_elements(DataType type, size_t count, Random& random) {
  Elements elements(count);
  for (uint64_t& element : elements) element = tame_element(type, random);
  return elements;
}

Buffer::Buffer(size_t element_size, const Elements& elements, size_t offset)
    : element_size_(element_size),
      bytes_(elements.size() * element_size + 4 * kLineBytes, kGuard),
      begin_(kLineBytes + (offset - reinterpret_cast<uintptr_t>(bytes_.data())) % kLineBytes) {
  for (size_t i = 0; i < elements.size(); ++i) std::memcpy(data() + i * element_size, &elements[i], element_size);
}

void Buffer::expect(const Elements& elements, const std::string& what) const {
  for (size_t i = 0; i < elements.size(); ++i) {
    uint64_t found = 0;
    std::memcpy(&found, &bytes_[begin_ + i * element_size_], element_size_);
    if (found == elements[i]) continue;
    std::ostringstream out;
    out << what << ": element " << i << " is 0x" << std::hex << found << ", not 0x" << elements[i];
    throw std::runtime_error(out.str());
  }
  const auto intact = [](std::span<const std::byte> guard) {
    return std::ranges::all_of(guard, [](std::byte byte) { return byte == kGuard; });
  };
  const std::span all(bytes_);
  if (!intact(all.first(begin_)) || !intact(all.subspan(begin_ + elements.size() * element_size_))) {
    throw std::runtime_error(what + ": a guard byte was overwritten");
  }
}

Elements expected_result(const Reduction& how, const std::vector<Elements>& inputs) {
  Elements result(inputs[0].size());
  Elements column(inputs.size());
  for (size_t at = 0; at < result.size(); ++at) {
    for (size_t i = 0; i < inputs.size(); ++i) column[i] = inputs[i][at];
    result[at] = reference::reduce(how, column);
  }
  return result;
}

void check_reduce(const Path& path, const Reduction& how, const std::vector<Elements>& inputs, const Elements& expected,
                  const Placement& where) {
  const size_t size = size_of(how.type);
  std::vector<Buffer> buffers;
  buffers.reserve(inputs.size());
  std::vector<const void*> pointers;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const size_t offset = where.output_is_input == i ? where.output_offset : (i + 1) * where.input_offset;
    pointers.push_back(buffers.emplace_back(size, inputs[i], offset).data());
  }
  Elements wrong = expected;
  for (uint64_t& element : wrong) element = ~element;
  Buffer separate(size, wrong, where.output_offset);
  Buffer echo(size, wrong, where.echo_offset.value_or(0));
  Buffer& output = where.output_is_input ? buffers[*where.output_is_input] : separate;

  reduce(path, how, pointers, expected.size(), output.data(), where.echo_offset ? echo.data() : nullptr);

  const std::string what = describe(how, inputs.size(), expected.size(), where);
  output.expect(expected, what);
  if (where.echo_offset) echo.expect(expected, "the echo of " + what);
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (where.output_is_input != i) buffers[i].expect(inputs[i], "an input of " + what);
  }
}

}  // namespace sennit::kernels::test
