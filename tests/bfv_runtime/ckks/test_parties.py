"""The client, the server and their messages for staircases, under real encryption in a toy ring."""

import gc
import io
import pickle
import weakref
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import tampering
from deep import answers, assert_errors_within_the_model, small_cnn, toy_plan, toy_ring
from fuzzing import bounded, cases, mutated_bytes, mutated_file
from networks import sample_inputs, sequential
from oracle import naive_logits
from rings import from_ntt
from samples import sample
from services import running

from bfv_runtime import formats
from bfv_runtime.adapters.seal_ckks import Sampler
from bfv_runtime.client import Client, PublicClient
from bfv_runtime.client.key_making import sparse_secret
from bfv_runtime.client.reals import ClearReals
from bfv_runtime.errors import InsecureError, MessageError, NoiseError, ParameterError, ServiceError, WrapError
from bfv_runtime.plan.messages import Part
from bfv_runtime.remote.client import connect
from bfv_runtime.schemes.ckks import CkksParams, KeyName, chain
from bfv_runtime.schemes.clear import from_reals
from bfv_runtime.schemes.security import SPARSE_DEGREE
from bfv_runtime.schemes.seeds import public_limb
from bfv_runtime.server import Engine, Server
from bfv_runtime.service import keystore
from bfv_runtime.service.access import Tokens
from bfv_runtime.service.app import Service
from bfv_runtime.service.limits import ServiceLimits
from fewbits_base import resources
from fewbits_base.errors import CapacityError, FewbitsError, FileError
from fiw.layers import Dense, Staircase

NET = sequential((2,), (0, 7), Staircase([2, 5]), Dense([[1, 2], [3, -1]]), Staircase([0, 2]), Dense([[1, 2]]))
X = sample_inputs(NET, 2)


@pytest.fixture(scope="module")
def plan():
    return toy_plan(NET, 512)


@pytest.fixture(scope="module")
def client(plan):
    return Client(plan.client_spec)


@pytest.fixture(scope="module")
def key_bytes(client):
    return b"".join(formats.chunks(client.evaluation_keys()))


@pytest.fixture(scope="module")
def server(plan, key_bytes):
    with Server(plan, formats.read_keys(io.BytesIO(key_bytes), plan.client_spec, "keys")) as server:
        yield server


def test_measured_errors_stay_within_the_model_tails_included():
    net = small_cnn()
    assert_errors_within_the_model(net, toy_plan(net, 4096))


def test_every_file_comes_back(plan, client, tmp_path):
    with toy_ring(512):
        for name, item in {
            "plan": plan,
            "keys": client.evaluation_keys(),
            "secret": client,
            "request": client.encrypt(X),
        }.items():
            item.save(tmp_path / name)
        loaded, again = formats.load_plan(tmp_path / "plan"), Client.load(tmp_path / "secret")
    spec = loaded.client_spec
    keys = formats.load_keys(tmp_path / "keys", spec)
    assert (tmp_path / "keys").stat().st_size == keys.nbytes == spec.key_bytes
    for _ in range(2):
        Server(loaded, keys).run(formats.load_request(tmp_path / "request", spec)).save(tmp_path / "response")
        assert again.decrypt(formats.load_response(tmp_path / "response", spec)).tolist() == naive_logits(NET, X)


def test_a_key_is_a_fresh_sample_on_a_fresh_seed(plan, client):
    first, second = (next(key for key in client.evaluation_keys() if key.name.kind == "square") for _ in range(2))
    q, secret = plan.params.q, client._cipher.secret().astype(object)
    errors = []
    for key in (first, second):
        for digit in range(2):
            at = key.name.level  # a special prime, where no secret is added
            limb = (key.residues[digit, at] + public_limb(key.seed, digit, q[at], 512).astype(object) * secret[at]) % q[
                at
            ]
            errors.append(from_ntt(limb[None], [q[at]]).astype(float))
    assert first.seed != second.seed
    assert np.abs(errors).max() <= 21
    assert 2.9 < np.std(errors) < 3.6
    assert np.abs(np.corrcoef(errors) - np.eye(4)).max() < 0.25


def test_the_sparse_secret_is_fresh_and_has_its_weight(plan):
    first, second = (sparse_secret(Sampler(plan.params), 512) for _ in range(2))
    assert np.abs(first).sum() == np.count_nonzero(second) == 32
    assert set(first) == {-1, 0, 1}
    assert (first != second).any()


@pytest.mark.parametrize(("n", "spacing"), [(2**15, 1), (2**16, 2)])
def test_the_sparse_secret_is_spread_over_the_places_that_its_security_counts_on(n, spacing):
    sampler = Sampler(CkksParams(n, chain(n, 48, 8), 4, (4,), 8, True))
    places = np.concatenate([np.flatnonzero(sparse_secret(sampler, n)) for _ in range(32)])
    assert (len(places), np.gcd.reduce(places), n // spacing) == (1024, spacing, SPARSE_DEGREE)
    for bit in range(15):
        assert 0.4 < np.mean(places // spacing >> bit & 1) < 0.6


def test_no_secret_leaves_with_the_keys(client):
    keys = client.evaluation_keys()
    assert client._cipher.secret()[0].tobytes() not in (pickled := pickle.dumps(keys))
    assert b"SealReals" not in pickled
    assert [key.name for key in pickle.loads(pickled)] == list(keys.names)
    assert "array" not in repr(keys) + repr(next(iter(keys))) + repr(client)


def test_slots_without_a_logit_show_only_fresh_noise(plan, client, server):
    request, hidden = client.encrypt(X[:1]), ~plan.client_spec.packing.logit_mask(1)[0]
    first, second = (client._cipher.decrypt(next(iter(server.run(request))).residues[0]) for _ in range(2))
    assert np.abs(first - second)[~hidden].max() < 2**-10
    assert min(first[hidden].std(), (first - second)[hidden].std()) > 400


@pytest.mark.parametrize(("change", "error"), [(0.3, NoiseError), (1000, WrapError)])
def test_logits_off_their_integers_or_out_of_range_are_refused(plan, change, error):
    client = Client(plan.client_spec, "clear")
    response = Server(plan, client.evaluation_keys(), "clear").run(client.encrypt(X))
    changed = from_reals(ClearReals().decrypt(next(iter(response)).residues[0]) + change)
    with pytest.raises(error, match="the server did not run the plan"):
        client.decrypt(replace(response, parts=lambda: [Part(0, 0, 0, changed[None])]))


def test_wrong_keys_give_no_plausible_answer(plan, client):
    forged = replace(Client(plan.client_spec).evaluation_keys(), origin=client.evaluation_keys().origin)
    with pytest.raises((NoiseError, WrapError)):
        client.decrypt(Server(plan, forged).run(client.encrypt(X)))


def test_mismatched_and_damaged_keys_are_refused_by_name(plan, client, server, key_bytes, tmp_path):
    keys, other = client.evaluation_keys(), toy_plan(sequential((2,), (0, 7), Staircase([3])), 512)
    found = list(keys)
    too_large = replace(found[0], residues=np.full_like(found[0].residues, 2**48 - 1))
    refused = {
        "is for plan": lambda: Server(other, keys),
        "is for key": lambda: server.run(Client(plan.client_spec).encrypt(X)),
        "in the clear": lambda: Server(plan, Client(plan.client_spec, "clear").evaluation_keys()),
        "not the keys": lambda: Server(plan, replace(keys, names=keys.names[1:])),
        "lack": lambda: Server(plan, replace(keys, source=lambda: found[1:])),
        "more evaluation keys": lambda: Server(plan, replace(keys, source=lambda: found * 2)),
        "not below its modulus": lambda: Server(plan, replace(keys, source=lambda: [too_large])),
        "cut short": lambda: formats.load_keys(tmp_path / "keys", plan.client_spec),
    }
    (tmp_path / "keys").write_bytes(key_bytes[:-9])
    for message, call in refused.items():
        with pytest.raises(MessageError, match=message):
            call()


def test_any_change_to_the_keys_bytes_is_refused(plan, key_bytes):
    for rng in cases("seeded keys", 60):
        raw = mutated_bytes(rng, key_bytes, rng.choice([200, 20_000, len(key_bytes)]))
        if raw != key_bytes:
            with bounded(2**25), pytest.raises(MessageError):
                list(formats.read_keys(io.BytesIO(raw), plan.client_spec, "keys"))


@pytest.mark.parametrize("kind", ["plan", "client spec"])
def test_any_tree_gives_a_sound_object_or_an_error_of_ours(plan, kind, tmp_path):
    path, mutant, used = tmp_path / "file", tmp_path / "mutant", 0
    (plan if kind == "plan" else plan.client_spec).save(path)
    for rng in cases(f"ckks {kind}", 250):
        mutant.write_bytes(mutated_file(rng, path, rng.choice(["steps", "steps", None]) if kind == "plan" else None))
        try:
            with bounded(), toy_ring(512):
                found = (formats.load_plan if kind == "plan" else formats.load_spec)(mutant)
                client = Client(getattr(found, "client_spec", found), "clear")
                request = client.encrypt(np.full((1, *client.spec.input.shape), client.spec.input.range[1]))
                assert client.spec.key_bytes > 0
                used += 1
                if kind == "plan":
                    assert found.peak_bytes() > 0
                    Engine(found).close()
                    client.decrypt(Server(found, client.evaluation_keys(), "clear", noise=1).run(request))
        except FewbitsError:
            continue
    assert used > 5


def test_no_spec_can_ask_for_insecure_keys(tmp_path):
    spec = sample("staircase client spec", 2)
    changes = {
        "no key that fewbits makes": lambda tree: tree["keys"].append([31, "to sparse", 0]),
        "rotation=1.* is no key": lambda tree: tree.update(keys=sorted([*tree["keys"], [1, "to sparse", 1]])),
        "its keys take over": lambda tree: tree.update(keys=[[32, "rotation", by] for by in range(1, 200)]),
        "no higher than the response": lambda tree: tree["params"].update(top_level=1),
        "n=32768 allows 868": lambda tree: tree["params"].update(n=2**15),
        "n=4096 is unsupported": lambda tree: tree["params"].update(n=2**12),
        "no parameters that fewbits picks": lambda tree: tree["params"]["q"].reverse(),
    }
    for message, change in changes.items():
        with pytest.raises(FileError, match=message):
            formats.load_spec(tampering.edited(spec, change, tmp_path / "spec"))
    with pytest.raises(InsecureError, match="1746"):
        CkksParams(2**16, (*chain(2**16), 2**47), 6, (6,), 8, True)
    with pytest.raises(ParameterError, match="no key"):
        formats.load_spec(spec).params.basis_of(KeyName(8, "to sparse"))


@pytest.mark.parametrize("workers", [1, 2])
def test_a_run_tells_its_layers_and_stops_when_its_caller_does(plan, client, workers):
    seen, request = [], client.encrypt(X)
    with Server(plan, client.evaluation_keys(), workers=workers) as server:
        server.run(request, on_layer=seen.append)
        assert seen == [layer.name for layer in plan.layers]

        def interrupt(layer):
            raise KeyboardInterrupt

        with pytest.raises(KeyboardInterrupt):
            server.run(request, on_layer=interrupt)
        with pytest.raises(ParameterError, match="closed"):
            server.run(request, on_layer=lambda layer: seen.append(server.close()))
    assert len(seen) == len(plan.layers) + 1


def test_too_little_memory_or_disk_is_told_before_any_key_is_made(monkeypatch, tmp_path):
    plan = formats.load_plan(sample("staircase plan", 2))
    keys = replace(Client(plan.client_spec).evaluation_keys(), source=pytest.fail)
    monkeypatch.setattr(resources, "_memory_limits", lambda processes=1: [(4 * 10**9, "the machine has")])
    with pytest.raises(CapacityError, match=r"this plan needs \d.\d GB and the machine has 4.0 GB; compile with max_"):
        Server(plan, keys)
    monkeypatch.setattr("shutil.disk_usage", lambda path: type("Disk", (), {"total": 10**12, "free": 10**9}))
    with pytest.raises(FileError, match="its disk has 1,000,000,000 free; make room"):
        keys.save(tmp_path / "keys")
    assert not list(tmp_path.iterdir())


def test_what_cannot_run_staircases_says_so(plan, client):
    for backend in ("seal", "pyfhel"):
        with pytest.raises(ParameterError, match="runs no staircases"):
            Engine(plan, backend)
    with pytest.raises(ParameterError, match="noise is for"):
        Engine(plan, noise=1)
    with pytest.raises(ParameterError, match=r"only Client\(spec\)"):
        Client.with_cipher(plan.client_spec, None)


def test_a_service_takes_the_keys_as_a_stream(plan):
    with toy_ring(512), running(NET) as service, connect(service.url) as remote:
        assert remote.spec.plan_id == plan.client_spec.plan_id
        assert remote.logits(X).tolist() == naive_logits(NET, X)


def test_a_service_lets_go_of_an_idle_key_set_before_it_loads_the_next(monkeypatch):
    loaded, held, load = weakref.WeakSet(), [], keystore._load

    def counting(source, engine):
        gc.collect()
        held.append(len(loaded))
        loaded.add(server := load(source, engine))
        return server

    monkeypatch.setattr(keystore, "_load", counting)
    with toy_ring(512), running(NET, max_key_sets=1, keep_keys_seconds=0) as service:
        for remote in connect(service.url), connect(service.url):
            assert remote.logits(X).tolist() == naive_logits(NET, X)
    assert held == [0, 0]


def test_a_service_refuses_keys_that_its_disk_or_its_memory_would_not_take(monkeypatch):
    with toy_ring(512), running(NET) as service, monkeypatch.context() as patched:
        patched.setattr("shutil.disk_usage", lambda path: SimpleNamespace(total=100, free=10))
        with pytest.raises(ServiceError, match="no room for the upload under TMPDIR"):
            connect(service.url, retry_seconds=0).logits(X)
    with toy_ring(512), pytest.raises(CapacityError, match="--max-key-memory"):
        Service(Engine(toy_plan(NET, 512)), Tokens([]), ServiceLimits(max_key_sets=10**7, max_key_bytes=1e15))


def test_a_response_is_fresh_each_time_and_a_device_can_send(plan, client, server, tmp_path):
    with toy_ring(512):
        client.public_client().save(tmp_path / "public")
        request = PublicClient.load(tmp_path / "public").encrypt(X)
    first, second = (server.run(request) for _ in range(2))
    assert client.decrypt(first).tolist() == naive_logits(NET, X)
    assert (next(iter(first)).residues[:, 1] != next(iter(second)).residues[:, 1]).all()
    assert client.encrypt(X).nbytes < 0.51 * request.nbytes


def test_a_retrained_network_runs_on_the_same_keys():
    first, second = small_cnn(0), small_cnn(1)
    old = toy_plan(first)
    client, new = Client(old.client_spec), toy_plan(second, keys_of=old)
    moved, x = client.for_spec(new.client_spec), sample_inputs(second, 2)
    response = Server(new, client.evaluation_keys()).run(moved.encrypt(x))
    assert moved.decrypt(response).tolist() == naive_logits(second, x)


def test_a_rotation_that_has_no_key_takes_a_detour(plan, client, tmp_path):
    rng = np.random.default_rng(0)
    net = sequential(
        (2,),
        (0, 7),
        Staircase([2, 5]),
        Dense(rng.integers(-1, 2, (7, 2))),
        Staircase([0, 2]),
        Dense(rng.integers(-3, 4, (3, 7))),
    )
    assert not set(toy_plan(net, 512).client_spec.key_names) <= set(plan.client_spec.key_names)
    with toy_ring(512):
        toy_plan(net, 512, keys_of=plan).save(tmp_path / "plan")
        new = formats.load_plan(tmp_path / "plan")
    moved = client.for_spec(new.client_spec)
    assert moved.decrypt(Server(new, client.evaluation_keys()).run(moved.encrypt(X))).tolist() == naive_logits(net, X)
    with pytest.raises(CapacityError, match="does not fit the earlier plan's keys: its tables need more levels"):
        toy_plan(small_cnn(), 512, keys_of=plan)


@pytest.mark.parametrize("batch_size", [3, 16])
def test_a_batch_size_packs_that_many_inputs(batch_size):
    net = small_cnn(side=8)
    plan, x = toy_plan(net, 4096, batch_size=batch_size), sample_inputs(net, batch_size)
    assert plan.batch_size == max(1 << (batch_size - 1).bit_length(), toy_plan(net, 4096).batch_size)
    assert answers(plan, x, "clear", noise=1)[0].tolist() == naive_logits(net, x)


def test_a_slow_link_gets_smaller_keys(plan):
    assert toy_plan(NET, 512, link_mbit=0.1).client_spec.key_bytes < plan.client_spec.key_bytes
