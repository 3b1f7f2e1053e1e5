// The Python face of CKKS in the core.
#include "bindings/bindings.hpp"
#include "ckks/linear.hpp"
#include "ckks/multiply.hpp"
#include "kernels/dispatch.hpp"

namespace fewbits::ckks {
namespace {

Ciphertext load(const ChainPointer& ring, const Array<const Word, 3>& residues) {
    const Size level = residues.shape(1), n = ring->n();
    const Word* words = checked<3>(residues, {2, level, n});
    check_operands(*ring, level, 0, {});
    Ciphertext result(ring, level);
    ring->for_each(2 * level, [&](Size i) {
        ring->primes()[i % level].load(result.limbs.at(i / level, i % level), words + i * n);
    });
    return result;
}

void store(const Ciphertext& source, const Array<Word, 3>& residues) {
    const Size level = residues.shape(1), n = source.ring->n();
    Word* words = checked<3>(residues, {2, level, n});
    check_operands(*source.ring, level, 0, {&source});
    for (Size i = 0; i < 2 * level; ++i) {
        source.ring->primes()[i % level].store(words + i * n, source.limbs.at(i / level, i % level));
    }
}

SwitchKey load_key(const ChainPointer& ring, Size galois, Size level, Size digit_size,
                   const Array<const Word, 4>& residues) {
    const KeySwitchBasis basis = ring->basis(level, residues.shape(2) - level, digit_size);
    return {ring, basis, galois, level, checked(residues, basis.key_shape(level, ring->n())), true};
}

Plaintexts encode(const ChainPointer& ring, const Array<const double, 2>& rows, double factor, Size kept) {
    const Size count = rows.shape(0), m = rows.shape(1);
    return {ring, count, m, checked<2>(rows, {count, m}), factor, kept};
}

}  // namespace
}  // namespace fewbits::ckks

void fewbits::bind_ckks(nb::module_& module) {
    using ckks::Chain;
    nb::class_<ckks::Plaintexts>(module, "Plaintexts");
    nb::class_<ckks::Ciphertext>(module, "CkksCiphertext")
        .def_ro("level", &ckks::Ciphertext::level)
        .def("store", ckks::store, "residues"_a.noconvert(), Unlocked())
        .def("raised", ckks::raise, "level"_a, "even"_a, Unlocked());

    nb::class_<Chain>(module, "CkksRing")
        .def(
            "__init__",
            [](Chain* self, Size n, const std::vector<Word>& q, const std::string& instruction_set, Size cores) {
                new (self) Chain(n, q, kernels_for(instruction_set), cores);
            },
            "n"_a, "q"_a, "instruction_set"_a, "cores"_a = 1, Unlocked())
        .def("__enter__", [](const Chain& ring) { ring.threads().occupy(1); })
        .def("__exit__", [](const Chain& ring, const nb::args&) { ring.threads().occupy(-1); })
        .def("load", ckks::load, "residues"_a.noconvert(), Unlocked())
        .def("load_key", ckks::load_key, "galois"_a, "level"_a, "digit_size"_a, "residues"_a.noconvert(), Unlocked())
        .def("encode", ckks::encode, "rows"_a.noconvert(), "factor"_a, "kept"_a, Unlocked())
        .def("combine", ckks::combine, "level"_a, "terms"_a, "constant"_a, Unlocked())
        .def("add_plain", ckks::add_plain, "level"_a, "source"_a, "plaintexts"_a, Unlocked())
        .def("rotate_sum", ckks::rotate_sum, "level"_a, "terms"_a, "drops"_a, Unlocked())
        .def("diagonal_products", ckks::diagonal_products, "level"_a, "babies"_a, "rows"_a, "plaintexts"_a,
             "giant"_a.none(), "drops"_a, Unlocked())
        .def("multiply", ckks::multiply, "level"_a, "pairs"_a, "terms"_a, "constant"_a, "key"_a, Unlocked())
        .def("series", ckks::series, "level"_a, "low"_a, "middle"_a, "plaintexts"_a, "key"_a, Unlocked());
}
