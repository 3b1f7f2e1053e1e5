// What all bindings share. They check arrays for type and shape, and release the GIL for all work.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <array>

#include "ring/ring.hpp"

namespace fewbits {

namespace nb = nanobind;
using namespace nb::literals;

template <typename Scalar, Size Axes>
using Array = nb::ndarray<Scalar, nb::ndim<Axes>, nb::c_contig, nb::device::cpu>;
using Unlocked = nb::call_guard<ReadyToThrow, nb::gil_scoped_release>;

// The array's data, once its shape and its alignment are known to be right.
template <Size Axes, typename Scalar, typename... Traits>
Scalar* checked(const nb::ndarray<Scalar, Traits...>& array, std::array<Size, Axes> shape) {
    Size axis = 0;
    for (const Size length : shape) require(array.shape(axis++) == length, "an array has the wrong shape");
    require(reinterpret_cast<std::uintptr_t>(array.data()) % alignof(Scalar) == 0, "an array is not aligned");
    return array.data();
}

void bind_ckks(nb::module_& module);

}  // namespace fewbits
