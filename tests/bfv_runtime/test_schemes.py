"""The key-switching basis and the schemes, against the keys and the messages that clients really make."""

import pytest
from samples import PETS_INPUT, sample

from bfv_runtime import backends, formats, schemes
from bfv_runtime.backends import calibration
from bfv_runtime.client import Client
from bfv_runtime.plan import speed
from bfv_runtime.schemes.keyswitch import KeySwitchBasis
from fewbits_base.extras import has_extra


def test_a_hybrid_basis_has_fewer_digits_and_more_primes():
    basis = KeySwitchBasis(primes=tuple(range(28)), special=tuple(range(100, 107)), digit_size=7)
    assert [basis.digits(level) for level in (1, 7, 8, 28)] == [1, 1, 2, 4]
    assert basis.key_shape(28, 2**16) == (4, 2, 35, 2**16)
    assert basis.key_primes(2) == (0, 1, *range(100, 107))


@pytest.mark.parametrize("backend", ["native", "clear"])
def test_a_scheme_describes_the_messages_of_its_client(backend):
    spec = formats.load_spec(sample("client spec"))
    scheme = schemes.scheme_of(backend, spec.params)
    client, params = Client(spec, backend), spec.params
    (part,) = request = client.encrypt(PETS_INPUT)
    assert part.residues.shape[1:] == scheme.ciphertext_shape(params, params.top_level)
    assert len(b"".join(formats.chunks(request))) == spec.request_size(1, encrypted=scheme.encrypts)
    assert client.evaluation_keys().levels == scheme.keys_needed(spec.key_levels)


def test_clients_and_back_ends_agree_on_the_schemes():
    assert schemes.BACKENDS == backends.NAMES
    for name in (name for name in backends.NAMES if name != "pyfhel" or has_extra("pyfhel")):
        assert backends.backend_named(name).scheme == schemes.scheme_of(
            name, formats.load_spec(sample("client spec")).params
        )


def test_only_calibrate_times_the_core(monkeypatch):
    timed = []
    monkeypatch.setattr(calibration, "ntt_seconds", lambda n: timed.append(n) or 3 * speed.REFERENCE_NTT_SECONDS)
    monkeypatch.setattr(calibration, "_WATCH_SECONDS", 0)
    monkeypatch.setattr(speed, "_ntt_seconds", speed.REFERENCE_NTT_SECONDS)
    plan = formats.load_plan(sample("plan"))
    before = plan.predicted_seconds
    assert before > 0
    assert not timed
    calibration.calibrate.__wrapped__()
    assert plan.predicted_seconds == pytest.approx(3 * before)
    speed.predict_by(speed.REFERENCE_NTT_SECONDS / 2)
    assert 0.6 * before < plan.predicted_seconds < 0.7 * before  # memory is no faster for it
