#pragma once

namespace sennit::pytorch {

// A tensor may be a lazily negated or conjugated view, such as `z.conj().imag`. PyTorch's dispatcher gives c10d's
// operators a copy of it, and so loses their results. From this call on, sennit's groups get the view itself. Those of
// other backends are served as before.
void pass_math_bits_through();

}  // namespace sennit::pytorch
