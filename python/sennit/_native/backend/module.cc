// What sennit._backend sees of the extension.
#include <pybind11/chrono.h>
#include <torch/csrc/utils/pybind.h>

#include "backend.h"
#include "blocks.h"
#include "math_bits.h"

PYBIND11_MODULE(TORCH_EXTENSION_NAME, module) {
  namespace py = pybind11;
  using namespace sennit::pytorch;
  using Started = Backend::Started;
  using std::chrono::milliseconds;

  py::module_::import("torch.distributed");
  pass_math_bits_through();

  py::class_<HeldSum>(module, "HeldSum")
      .def_property_readonly("part", &HeldSum::part)
      .def_property_readonly("reduced", [](const HeldSum& held) -> Started { return held.reduced(); })
      .def(
          "release", [](HeldSum& held, int priority) -> Started { return held.release(priority); },
          py::arg("priority"));

  py::class_<Backend, c10d::Backend, c10::intrusive_ptr<Backend>>(module, "Backend")
      .def_property_readonly("in_order", [](const Backend& backend) { return backend.membership()->in_order(); })
      .def_property_readonly("options", &Backend::getBackendOptions)
      .def("_set_default_timeout", &Backend::setTimeout, py::arg("timeout"))
      // PyTorch asks this of a rank that a new group leaves out. Only NCCL needs such ranks to take part.
      .def("perform_nocolor_split", [](const Backend&, const py::object&) {})
      .def("send_at", &Backend::send_at, py::arg("tensor"), py::arg("peer"), py::arg("priority"))
      .def("receive_at", &Backend::receive_at, py::arg("tensor"), py::arg("peer"), py::arg("priority"))
      .def(
          "hold",
          [](const Backend& backend, const at::Tensor& tensor, int priority, uint64_t sum_bytes) {
            return std::make_unique<HeldSum>(backend.membership(), tensor, priority, sum_bytes);
          },
          py::arg("tensor"), py::arg("priority"), py::arg("sum_bytes") = 0)
      .def(
          "sum",
          [](const Backend& backend, const at::Tensor& tensor, int priority, uint64_t sum_bytes) -> Started {
            return start_sum(*backend.membership(), tensor, priority, sum_bytes);
          },
          py::arg("tensor"), py::arg("priority"), py::arg("sum_bytes") = 0);

  module.def("create", [](const c10::intrusive_ptr<c10d::Store>& store, int rank, int size, milliseconds timeout,
                          const std::string& gloo_interfaces, bool in_order) {
    return c10::make_intrusive<Backend>(*store, rank, size, timeout, gloo_interfaces, in_order);
  });
  module.def("finished_at", [](const Started& work) {
    const auto* ours = dynamic_cast<const Work*>(work.get());
    return ours != nullptr ? ours->finished_at() : std::nullopt;
  });
  module.def("prepare_exit", &Membership::prepare_exit, py::arg("hurried"), py::arg("leaving"));
}
