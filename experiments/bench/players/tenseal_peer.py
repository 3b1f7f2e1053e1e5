"""TenSEAL, on CKKS with the parameters of its MNIST tutorial. It runs one convolution, and then dense layers."""

from typing import Any

import numpy as np
import tenseal
from numpy.lib.stride_tricks import sliding_window_view

from bench.players.protocol import Figures, memory_bytes, play, relative_error, timing, timing_server

N, PRIME_BITS, SCALE_BITS = 8192, [31, *6 * [26], 31], 26


class Tenseal:
    def __init__(self, shape: list[int], layers: list[dict[str, Any]]) -> None:
        rng, shapes = np.random.default_rng(0), [layer["weight"] for layer in layers if "weight" in layer]
        kernels, hidden, last = (rng.normal(0, np.prod(size[1:]) ** -0.5, size) for size in shapes)
        self.image, self.side, self.stride = rng.random(shape[1:]), kernels.shape[-1], layers[0]["stride"]
        windows = sliding_window_view(self.image, kernels.shape[2:])[:: self.stride, :: self.stride]
        self.expected = last @ (hidden @ np.einsum("yxij,cij->cyx", windows, kernels[:, 0]).ravel() ** 2) ** 2
        self.kernels, self.matrices = kernels[:, 0].tolist(), [hidden.T.tolist(), last.T.tolist()]

    def set_up(self) -> Figures:
        figures: Figures = {"n": N, "q_bits": sum(PRIME_BITS)}
        with timing(figures, "setup_s"):
            self.context = tenseal.context(tenseal.SCHEME_TYPE.CKKS, N, coeff_mod_bit_sizes=PRIME_BITS, n_threads=1)
            self.context.global_scale = 2**SCALE_BITS
            self.context.generate_galois_keys()
        return figures

    def round(self) -> Figures:
        figures: Figures = {}
        with timing(figures, "client_s"):
            request, windows = tenseal.im2col_encoding(self.context, self.image, self.side, self.side, self.stride)
        with timing_server(figures):
            x = tenseal.CKKSVector.pack_vectors([request.conv2d_im2col(kernel, windows) for kernel in self.kernels])
            for matrix in self.matrices:
                x = x.square().mm(matrix)
        with timing(figures, "client_s"):
            scores = np.array(x.decrypt())
        self.messages = {"request_bytes": request, "response_bytes": x}
        return figures | {"error": relative_error(scores, self.expected)}

    def finish(self) -> Figures:
        figures = {"process_bytes": memory_bytes(), "key_bytes": len(self.context.serialize(save_public_key=False))}
        return figures | {name: len(vector.serialize()) for name, vector in self.messages.items()}


if __name__ == "__main__":
    play(Tenseal)
