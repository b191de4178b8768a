#pragma once

#include <vector>

#include "collectives/training/builder.h"

namespace sennit::training {

// US-Byte's unequal blocks, for an in-order link.
//
// During backward the link serves the most urgent bundle that is ready, in the smallest block that keeps it busy until
// the next gradient; a block that would follow one of its own bundle joins it. After backward the rest of each bundle
// goes as one block, in order of use. With Method::kHalves the blocks are reduce-scatters, and their all-gathers fill
// idle link time in order of use.
class UsByte {
 public:
  UsByte(const Problem& problem, const Fusion& fusion, Method method)
      : problem_(problem), fusion_(fusion), method_(method) {}

  // Orders list every bundle, the most urgent first.
  std::vector<int> forward_order() const;
  Schedule schedule(const std::vector<int>& order) const;

  // From the last bundle to the first, tries letting each finish ahead of those that would interrupt it, and keeps what
  // shortens the step. Each trial costs one schedule; it stops after `most_trials`.
  std::vector<int> search(int most_trials) const;

 private:
  struct Piece {
    int bundle = 0;
    Time start = 0;
    Bytes bytes = 0;
  };

  Cost reduction() const { return method_ == Method::kWhole ? problem_.link.whole() : problem_.link.scatter(); }
  std::vector<Piece> during_backward(const std::vector<int>& order) const;
  Schedule complete(const std::vector<Piece>& pieces) const;

  const Problem& problem_;
  const Fusion& fusion_;
  Method method_;
};

}  // namespace sennit::training
