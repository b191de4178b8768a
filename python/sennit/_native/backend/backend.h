#pragma once

#include <torch/csrc/distributed/c10d/Backend.hpp>

#include "membership.h"

namespace sennit::pytorch {

// The torch.distributed backend. backend.cc has its life cycle, and collectives.cc, coalesced.cc, sparse.cc and
// point_to_point.cc its calls. Where PyTorch has renamed a call, this overrides the older name, to which the newer one
// forwards.
class Backend final : public c10d::Backend {
 public:
  using Started = c10::intrusive_ptr<c10d::Work>;
  using Tensors = std::vector<at::Tensor>;
  using TensorLists = std::vector<Tensors>;

  // Blocks until all ranks have come. With `in_order`, collectives run one after another, whatever their priorities.
  Backend(c10d::Store& store, int rank, int size, std::chrono::milliseconds timeout, std::string gloo_interfaces,
          bool in_order);
  ~Backend() override;

  const std::shared_ptr<Membership>& membership() const { return membership_; }

  const std::string getBackendName() const override { return "sennit"; }
  c10::intrusive_ptr<Options> getBackendOptions() override { return options_; }
  void setTimeout(std::chrono::milliseconds timeout) override;
  void setSequenceNumberForGroup() override {}
  uint64_t getSequenceNumberForGroup() override { return membership_->collectives(); }
  c10d::ErrorType getError() override;
  bool supportsSplitting() const override { return true; }
  c10::intrusive_ptr<c10d::Backend> split(const c10::intrusive_ptr<c10d::Store>& store, const std::vector<int>& ranks,
                                          const c10::intrusive_ptr<Options>& options) override;
  c10::intrusive_ptr<c10d::Backend> merge(const c10::intrusive_ptr<c10d::Store>& store,
                                          const c10::intrusive_ptr<Options>& options, const int& rank,
                                          const int& size) override;
  void waitForPendingWorks() override { membership_->drain(false, false); }
  void abort() override;
  void shutdown() override;

  Started broadcast(Tensors& tensors, const c10d::BroadcastOptions& options) override;
  Started allreduce(Tensors& tensors, const c10d::AllreduceOptions& options) override;
  Started allreduce_sparse(Tensors& tensors, const c10d::AllreduceOptions& options) override;
  Started allreduce_coalesced(Tensors& tensors, const c10d::AllreduceCoalescedOptions& options) override;
  Started reduce(Tensors& tensors, const c10d::ReduceOptions& options) override;

  Started allgather(TensorLists& outputs, Tensors& inputs, const c10d::AllgatherOptions& options) override;
  Started _allgather_base(at::Tensor& output, at::Tensor& input, const c10d::AllgatherOptions& options) override;
  Started allgather_coalesced(TensorLists& outputs, Tensors& inputs, const c10d::AllgatherOptions& options) override;
  Started allgather_into_tensor_coalesced(Tensors& outputs, Tensors& inputs,
                                          const c10d::AllgatherOptions& options) override;

  Started reduce_scatter(Tensors& outputs, TensorLists& inputs, const c10d::ReduceScatterOptions& options) override;
  Started _reduce_scatter_base(at::Tensor& output, at::Tensor& input,
                               const c10d::ReduceScatterOptions& options) override;
  Started reduce_scatter_tensor_coalesced(Tensors& outputs, Tensors& inputs,
                                          const c10d::ReduceScatterOptions& options) override;

  Started gather(TensorLists& outputs, Tensors& inputs, const c10d::GatherOptions& options) override;
  // NOLINTNEXTLINE(modernize-use-override): older releases have nothing to override
  Started gather_into_tensor(at::Tensor& output, at::Tensor& input, const c10d::GatherOptions& options);
  Started scatter(Tensors& outputs, TensorLists& inputs, const c10d::ScatterOptions& options) override;

  Started alltoall_base(at::Tensor& output, at::Tensor& input, std::vector<int64_t>& output_splits,
                        std::vector<int64_t>& input_splits, const c10d::AllToAllOptions& options) override;
  Started alltoall(Tensors& outputs, Tensors& inputs, const c10d::AllToAllOptions& options) override;

  Started barrier(const c10d::BarrierOptions& options) override;
  void monitoredBarrier(const c10d::BarrierOptions& options, bool wait_all_ranks) override;

  Started send(Tensors& tensors, int peer, int tag) override;
  Started recv(Tensors& tensors, int peer, int tag) override;
  Started recvAnysource(Tensors& tensors, int tag) override;
  // These two pair up only with each other.
  Started send_at(const at::Tensor& tensor, int peer, int priority);
  Started receive_at(const at::Tensor& tensor, int peer, int priority);

 private:
  std::string gloo_interfaces_;
  c10::intrusive_ptr<Options> options_;
  std::shared_ptr<Membership> membership_;
};

}  // namespace sennit::pytorch
