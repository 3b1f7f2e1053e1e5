// The Python face of the core. Arrays are checked here for type and shape, and the GIL is released for all work.
#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <array>
#include <optional>

#include "dispatch.hpp"
#include "linear.hpp"
#include "square.hpp"

namespace nb = nanobind;
using namespace nb::literals;
using namespace fewbits;

namespace {

template <typename Scalar, Size Axes>
using Array = nb::ndarray<Scalar, nb::ndim<Axes>, nb::c_contig, nb::device::cpu>;
using Unlocked = nb::call_guard<nb::gil_scoped_release>;
using Integers = Array<const std::int64_t, 1>;
using Sources = std::vector<const Ciphertext*>;
using SharedRing = std::shared_ptr<Ring>;
using Rotations = std::vector<std::pair<const Ciphertext*, std::optional<const SwitchKey*>>>;

// The array's data, once its shape and its alignment are known to be right.
template <typename Scalar, typename... Traits>
Scalar* checked(const nb::ndarray<Scalar, Traits...>& array, std::initializer_list<Size> shape) {
    Size axis = 0;
    for (const Size length : shape) require(array.shape(axis++) == length, "an array has the wrong shape");
    require(reinterpret_cast<std::uintptr_t>(array.data()) % alignof(Scalar) == 0, "an array is not aligned");
    return array.data();
}

std::span<const std::int64_t> integers(const Integers& array) { return {checked(array, {array.size()}), array.size()}; }

// Copies of the arrays, so that no other thread can change an index once it is checked.
class Rows {
  public:
    Rows(const Integers& starts, const Integers& columns, const Integers& weights, const Integers& biases)
        : starts_(copy(starts)), columns_(copy(columns)), weights_(copy(weights)), biases_(copy(biases)) {}

    ScalarRows view() const { return {starts_, columns_, weights_, biases_}; }

  private:
    static std::vector<std::int64_t> copy(const Integers& array) {
        const auto values = integers(array);
        return {values.begin(), values.end()};
    }

    std::vector<std::int64_t> starts_, columns_, weights_, biases_;
};

std::vector<Rotated> rotations(const Rotations& pairs) {
    std::vector<Rotated> result;
    for (const auto& [source, key] : pairs) result.emplace_back(source, key.value_or(nullptr));
    return result;
}

Ciphertext load(const SharedRing& ring, const Array<const Word, 3>& residues) {
    const Size level = residues.shape(1), n = ring->n();
    ring->check_level(level);
    const Word* words = checked(residues, {2, level, n});
    Ciphertext result(ring, level);
    ring->for_each(2 * level, [&](Size i) {
        ring->extended(i % level, level).load(result.limbs.at(i / level, i % level), words + i * n);
    });
    return result;
}

void store(const Ciphertext& source, const Array<Word, 3>& residues) {
    const Size level = source.level, n = source.ring->n();
    Word* words = checked(residues, {2, level, n});
    for (Size i = 0; i < 2 * level; ++i) {
        source.ring->extended(i % level, level).store(words + i * n, source.limbs.at(i / level, i % level));
    }
}

void transform(const Prime& prime, const Array<Word, 2>& rows, bool inverse) {
    Word* words = checked(rows, {rows.shape(0), prime.n()});
    const Buffer scratch(prime.n() * sizeof(double));
    double* limb = scratch.as<double>();
    for (Size row = 0; row < rows.shape(0); ++row, words += prime.n()) {
        prime.load(limb, words);
        inverse ? prime.inverse(limb) : prime.forward(limb, limb);
        prime.store(words, limb);
    }
}

// For timing: the unit in which the compiler counts its costs.
void run_ntts(const Ring& ring, Size count) {
    Limbs scratch = ring.limbs(1, 1);
    double* limb = scratch.at(0, 0);
    std::fill_n(limb, ring.n(), 1);
    for (Size k = 0; k < count; ++k) ring.special().forward(limb, limb);
}

}  // namespace

NB_MODULE(_core, module) {
    module.def("instruction_sets", instruction_sets);
    module.def(
        "ntt",
        [](Word prime, const std::string& instruction_set, const Array<Word, 2>& rows, bool inverse) {
            transform(Prime(prime, rows.shape(1), kernels_for(instruction_set)), rows, inverse);
        },
        "prime"_a, "instruction_set"_a, "rows"_a.noconvert(), "inverse"_a, Unlocked());

    nb::class_<Ciphertext>(module, "Ciphertext")
        .def_ro("level", &Ciphertext::level)
        .def("store", store, "residues"_a.noconvert(), Unlocked())
        .def("switch_modulus", switch_modulus, "level"_a, Unlocked());

    nb::class_<Diagonal>(module, "Diagonal");
    nb::class_<SwitchKey>(module, "SwitchKey");

    nb::class_<Ring>(module, "Ring")
        .def(
            "__init__",
            [](Ring* self, Size n, const std::vector<Word>& q, const std::string& instruction_set, Size cores) {
                new (self) Ring(n, q, kernels_for(instruction_set), cores);
            },
            "n"_a, "q"_a, "instruction_set"_a, "cores"_a = 1, Unlocked())
        .def("__enter__", [](const Ring& ring) { ring.team().occupy(1); })
        .def("__exit__", [](const Ring& ring, const nb::args&) { ring.team().occupy(-1); })
        .def("run_ntts", run_ntts, "count"_a, Unlocked())
        .def("load", load, "residues"_a.noconvert(), Unlocked())
        .def(
            "load_key",
            [](const SharedRing& ring, Size galois, const Array<const Word, 4>& residues) {
                const Size level = residues.shape(0);
                return SwitchKey(ring, galois, level, checked(residues, {level, 2, level + 1, ring->n()}));
            },
            "galois"_a, "residues"_a.noconvert(), Unlocked())
        .def(
            "diagonal_products",
            [](const SharedRing& ring, Size level, const Rotations& babies,
               const std::vector<std::vector<Term>>& rows) {
                return diagonal_products(ring, level, rotations(babies), rows);
            },
            "level"_a, "babies"_a, "rows"_a, Unlocked())
        .def(
            "rotate_sum",
            [](const SharedRing& ring, Size level, const Rotations& terms) {
                return rotate_sum(ring, level, rotations(terms));
            },
            "level"_a, "terms"_a, Unlocked())
        .def(
            "hoisted_rotations",
            [](const SharedRing& ring, Size level, const Rotations& babies) {
                return hoisted_rotations(ring, level, rotations(babies));
            },
            "level"_a, "babies"_a, Unlocked());

    nb::class_<Encoder>(module, "Encoder")
        .def(nb::init<SharedRing, Word>(), "ring"_a, "t"_a, Unlocked())
        .def(
            "encode",
            [](const Encoder& encoder, const Integers& slots, Size level) {
                return encoder.encode(integers(slots), level);
            },
            "slots"_a.noconvert(), "level"_a, Unlocked())
        .def(
            "add_plain",
            [](const Encoder& encoder, const Ciphertext& source, const Integers& slots) {
                return encoder.add_plain(source, integers(slots));
            },
            "source"_a, "slots"_a.noconvert(), Unlocked())
        .def(
            "combine",
            [](const Encoder& encoder, Size level, const Sources& sources, const Integers& starts,
               const Integers& columns, const Integers& weights, const Integers& biases) {
                return combine(encoder, level, sources, Rows(starts, columns, weights, biases).view());
            },
            "level"_a, "sources"_a, "starts"_a.noconvert(), "columns"_a.noconvert(), "weights"_a.noconvert(),
            "biases"_a.noconvert(), Unlocked())
        .def(
            "square_sums",
            [](const Encoder& encoder, Size level, const Sources& sources, const Integers& starts,
               const Integers& columns, const Integers& weights, const Integers& biases, const SwitchKey& key) {
                return square_sums(encoder, level, sources, Rows(starts, columns, weights, biases).view(), key);
            },
            "level"_a, "sources"_a, "starts"_a.noconvert(), "columns"_a.noconvert(), "weights"_a.noconvert(),
            "biases"_a.noconvert(), "key"_a, Unlocked())
        .def(
            "squares",
            [](const Encoder& encoder, Size level, const Sources& sources, const SwitchKey& key) {
                return squares(encoder, level, sources, key);
            },
            "level"_a, "sources"_a, "key"_a, Unlocked())
        .def(
            "square",
            [](const Encoder& encoder, const Ciphertext& source, const SwitchKey& key) {
                return std::move(squares(encoder, source.level, std::array{&source}, key)[0]);
            },
            "source"_a, "key"_a, Unlocked());
}
