// The Python face of the core, and of BFV in it.
#include "bfv/square.hpp"
#include "bindings/bindings.hpp"
#include "kernels/dispatch.hpp"
#include "ring/expansion.hpp"
#include "rlwe/encrypt.hpp"

using namespace fewbits;

namespace {

using Integers = Array<const std::int64_t, 1>;

std::span<const std::int64_t> integers(const Integers& array) {
    return {checked<1>(array, {array.size()}), array.size()};
}

std::vector<std::int64_t> copy(const Integers& array) {
    const auto values = integers(array);
    return {values.begin(), values.end()};
}

Ciphertext load(const RingPointer& ring, const Array<const Word, 3>& residues) {
    const Size level = residues.shape(1), n = ring->n();
    ring->basis().check_level(level);
    const Word* words = checked<3>(residues, {2, level, n});
    Ciphertext result(ring, level);
    ring->for_each(2 * level, [&](Size i) {
        ring->primes()[i % level].load(result.limbs.at(i / level, i % level), words + i * n);
    });
    return result;
}

Ciphertext zero_under(const RingPointer& ring, const Array<const Word, 2>& secret, const Array<const Word, 2>& mask,
                      const Integers& error) {
    const Size level = mask.shape(0), n = ring->n();
    ring->basis().check_level(level);
    return encrypt_zero(ring, level, checked<2>(secret, {level, n}), checked<2>(mask, {level, n}),
                        checked<1>(error, {n}));
}

Ciphertext zero_under_public(const RingPointer& ring, const Array<const Word, 3>& key,
                             const Array<const std::int64_t, 2>& small) {
    const Size level = key.shape(1) - 1, n = ring->n();
    ring->basis().check_level(level);
    return encrypt_zero_publicly(ring, level, checked<3>(key, {2, level + 1, n}), checked<2>(small, {3, n}));
}

void expand_into(const std::string& instruction_set, const std::vector<nb::bytes>& messages,
                 const std::vector<Word>& primes, const Array<Word, 2>& rows) {
    std::vector<std::string_view> views;
    for (const nb::bytes& message : messages) views.emplace_back(message.c_str(), message.size());
    const ReadyToThrow ready;
    const nb::gil_scoped_release unlocked;
    expand(kernels_for(instruction_set), views, primes, checked<2>(rows, {primes.size(), rows.shape(1)}),
           rows.shape(1));
}

void store(const Ciphertext& source, const Array<Word, 3>& residues) {
    const Size level = source.level, n = source.ring->n();
    Word* words = checked<3>(residues, {2, level, n});
    source.settle();
    for (Size i = 0; i < 2 * level; ++i) {
        source.ring->primes()[i % level].store(words + i * n, source.limbs.at(i / level, i % level));
    }
}

SwitchKey load_key(const RingPointer& ring, Size galois, const Array<const Word, 4>& residues) {
    const Size level = residues.shape(2) - ring->basis().special().size();
    return {ring, ring->basis(), galois, level, checked(residues, ring->basis().key_shape(level, ring->n()))};
}

void ntt(Word value, const std::string& instruction_set, const Array<Word, 2>& rows, bool inverse) {
    const Prime prime(value, rows.shape(1), kernels_for(instruction_set));
    Word* words = checked<2>(rows, {rows.shape(0), prime.n()});
    const Buffer scratch(prime.n() * sizeof(double));
    double* limb = scratch.as<double>();
    for (Size row = 0; row < rows.shape(0); ++row, words += prime.n()) {
        prime.load(limb, words);
        inverse ? prime.inverse(limb) : prime.forward(limb, limb);
        prime.store(words, limb);
    }
}

// Runs NTTs to be timed, since the compiler counts its costs in them.
void run_ntts(const RingQP& ring, Size count) {
    Limbs scratch = ring.limbs(1, 1);
    double* limb = scratch.at(0, 0);
    std::fill_n(limb, ring.n(), 1);
    for (Size k = 0; k < count; ++k) ring.primes().back().forward(limb, limb);
}

}  // namespace

NB_MODULE(_core, module) {
    module.def("instruction_sets", [] {
        std::vector<std::string> names;
        for (const Kernels* set : supported_kernels()) names.emplace_back(set->name);
        return names;
    });
    module.def("ntt", ntt, "prime"_a, "instruction_set"_a, "rows"_a.noconvert(), "inverse"_a, Unlocked());
    module.def("expand", expand_into, "instruction_set"_a, "messages"_a, "primes"_a, "rows"_a.noconvert());

    nb::class_<Ciphertext>(module, "Ciphertext")
        .def_ro("level", &Ciphertext::level)
        .def("store", store, "residues"_a.noconvert(), Unlocked())
        .def("switch_modulus", switch_modulus, "level"_a, Unlocked());

    nb::class_<Diagonal>(module, "Diagonal");
    nb::class_<SwitchKey>(module, "SwitchKey");

    nb::class_<RingQP>(module, "RingQP")
        .def("__enter__", [](const RingQP& ring) { ring.threads().occupy(1); })
        .def("__exit__", [](const RingQP& ring, const nb::args&) { ring.threads().occupy(-1); })
        .def("run_ntts", run_ntts, "count"_a, Unlocked())
        .def("load", load, "residues"_a.noconvert(), Unlocked())
        .def("encrypt_zero", zero_under, "secret"_a.noconvert(), "mask"_a.noconvert(), "error"_a.noconvert(),
             Unlocked())
        .def("encrypt_zero_publicly", zero_under_public, "key"_a.noconvert(), "small"_a.noconvert(), Unlocked())
        .def("load_key", load_key, "galois"_a, "residues"_a.noconvert(), Unlocked())
        .def("diagonal_products", diagonal_products, "level"_a, "babies"_a, "rows"_a, Unlocked())
        .def("rotate_sum", rotate_sum, "level"_a, "terms"_a, Unlocked())
        .def("hoisted_rotations", hoisted_rotations, "level"_a, "babies"_a, Unlocked());

    bind_ckks(module);

    nb::class_<BfvRing, RingQP>(module, "Ring")
        .def(
            "__init__",
            [](BfvRing* self, Size n, const std::vector<Word>& q, const std::string& instruction_set, Size cores) {
                new (self) BfvRing(n, q, kernels_for(instruction_set), cores);
            },
            "n"_a, "q"_a, "instruction_set"_a, "cores"_a = 1, Unlocked());

    nb::class_<BfvEncoder>(module, "Encoder")
        .def(nb::init<std::shared_ptr<BfvRing>, Word>(), "ring"_a, "t"_a, Unlocked())
        .def(
            "encode",
            [](const BfvEncoder& encoder, const Integers& slots, Size level, bool kept) {
                return encoder.encode(integers(slots), level, kept);
            },
            "slots"_a.noconvert(), "level"_a, "kept"_a = true, Unlocked())
        .def(
            "add_plain",
            [](const BfvEncoder& encoder, const Ciphertext& source, const Integers& slots) {
                return encoder.add_plain(source, integers(slots));
            },
            "source"_a, "slots"_a.noconvert(), Unlocked())
        .def(
            "combine",
            [](const BfvEncoder& encoder, Size level, const Ciphertexts& sources, const Integers& starts,
               const Integers& columns, const Integers& weights, const Integers& biases) {
                const ScalarRows rows{copy(starts), copy(columns), copy(weights)};
                return encoder.add_constants(scalar_sums(encoder.ring(), level, sources, rows), integers(biases));
            },
            "level"_a, "sources"_a, "starts"_a.noconvert(), "columns"_a.noconvert(), "weights"_a.noconvert(),
            "biases"_a.noconvert(), Unlocked())
        .def(
            "square_sums",
            [](const BfvEncoder& encoder, Size level, const Ciphertexts& sources, const Integers& starts,
               const Integers& columns, const Integers& weights, const Integers& biases, const SwitchKey& key) {
                const ScalarRows rows{copy(starts), copy(columns), copy(weights)};
                return encoder.add_constants(square_sums(encoder, level, sources, rows, key), integers(biases));
            },
            "level"_a, "sources"_a, "starts"_a.noconvert(), "columns"_a.noconvert(), "weights"_a.noconvert(),
            "biases"_a.noconvert(), "key"_a, Unlocked())
        .def("squares", squares, "level"_a, "sources"_a, "key"_a, Unlocked())
        .def(
            "square",
            [](const BfvEncoder& encoder, const Ciphertext& source, const SwitchKey& key) {
                return std::move(squares(encoder, source.level, {&source}, key)[0]);
            },
            "source"_a, "key"_a, Unlocked());
}
