#include "collectives/signature.h"

#include <bit>

#include "collectives/call.h"
#include "net/secrecy.h"

namespace sennit {
namespace {

struct Fields {
  uint32_t collective : 4;
  uint32_t type : 4;
  uint32_t op : 3;
  uint32_t premultiplied : 1;
  uint32_t uneven : 1;  // the count is a digest of the shares
  uint32_t held : 1;
  uint32_t root : 18;  // if held: a digest of the block size
};

static_assert(kReduceOpsWithBitwise == 1 << 3, "every value of a peer's `op` must have a name");

uint64_t digest(std::span<const uint64_t> numbers) { return net::keyed_hash({}, std::as_bytes(numbers)); }

bool has_root(Collective collective) {
  return collective >= Collective::kBroadcast && collective <= Collective::kScatter;
}

// No bit is left to say that the buffers are a GPU's, so that goes in a field that the call has no other use for.
bool uses_root(const Fields& fields) {
  return fields.held != 0 || has_root(static_cast<Collective>(fields.collective));
}

net::Signature with_place(uint64_t count, Fields fields, bool on_device) {
  if (on_device && uses_root(fields)) fields.uneven = 1;
  if (on_device && !uses_root(fields)) fields.root = 1;
  return {count, std::bit_cast<uint32_t>(fields)};
}

Fields fields_of(const Shape& shape) {
  Fields fields{};
  fields.collective = static_cast<uint32_t>(is_point_to_point(shape.collective) ? Collective::kSend : shape.collective);
  fields.type = static_cast<uint32_t>(shape.type);
  fields.op = static_cast<uint32_t>(shape.op);
  fields.premultiplied = shape.premultiplied ? 1 : 0;
  fields.uneven = shape.shares.empty() && shape.exchanges.empty() ? 0 : 1;
  fields.root = has_root(shape.collective) ? shape.root : 0;
  return fields;
}

}  // namespace

net::Signature signature_of(const Shape& shape) {
  return with_place(shape.shares.empty() ? shape.count : digest(shape.shares), fields_of(shape), shape.on_device);
}

net::Signature held_signature_of(const Shape& shape, uint64_t block_count) {
  Fields fields = fields_of(shape);
  fields.held = 1;
  fields.root = digest({&block_count, 1}) % kMostRanks;
  return with_place(shape.count, fields, shape.on_device);
}

std::string describe(const net::Signature& signature) {
  auto fields = std::bit_cast<Fields>(signature.shape);
  auto collective = static_cast<Collective>(fields.collective);
  if (collective > Collective::kSend || fields.type >= kDataTypes) return "an unknown call";
  if (collective == Collective::kBarrier) return "barrier";

  std::string_view type = name_of(static_cast<DataType>(fields.type));
  std::string words(collective == Collective::kSend ? "send or receive" : name_of(collective));
  if (fields.uneven == 0 || uses_root(fields)) {
    words += text(" of {} {}", signature.count, type);
  } else {
    words += text(" of uneven {} shares", type);
    if (collective != Collective::kAllToAll) words += text(" with digest {:08x}", signature.count >> 32);
  }
  if (reduces(collective)) {
    words +=
        text(" ({}{})", fields.premultiplied != 0 ? "premultiplied " : "", name_of(static_cast<ReduceOp>(fields.op)));
  }
  if ((uses_root(fields) ? fields.uneven : fields.root) != 0) words += " on device buffers";
  if (fields.held != 0) return text("held {} with block digest {:05x}", words, uint32_t{fields.root});
  return has_root(collective) ? text("{} with root {}", words, uint32_t{fields.root}) : words;
}

}  // namespace sennit
