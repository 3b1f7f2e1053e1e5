"""This checkout against the last release, in turns in one run."""

from collections.abc import Iterator
from dataclasses import replace

from bench import cells
from bench.environments import RELEASE
from bench.heats import HCNN, LOLA, PADDED, Contender, batch, ours
from bench.results import Results, quotient

_WORKS = {
    f"`{HCNN}`": replace(ours("one image", HCNN, 101), set_ups=3),
    f"`{LOLA}`": replace(ours("lola", LOLA, 101), set_ups=3),
    f"`{HCNN}`, two workers": ours("two workers", HCNN, 101, workers=2),
    f"`{HCNN}`, on SEAL": replace(ours("seal", HCNN, 21, backend="seal"), set_ups=5),
    f"`{HCNN}`, batch": replace(batch("batch", HCNN, 11, one_request=False), enough_s=60),
    f"`{PADDED}`": replace(ours("cifar", PADDED, 11), enough_s=60),
}


def contenders() -> Iterator[Contender]:
    for work in _WORKS.values():
        yield replace(work, name=f"regression/{work.name}/released", peer=RELEASE)
        yield replace(work, name=f"regression/{work.name}/now")


def table(results: Results) -> str:
    rows = [["Work", "Same plan", "Server", "Client", "Set-up", "Server's memory"]]
    for label, work in _WORKS.items():
        now, released = (f"regression/{work.name}/{entrant}" for entrant in ("now", "released"))
        plans = [results.get(name, "plan_id") for name in (now, released)]
        same = cells.MISSING if None in plans else "yes" if plans[0] == plans[1] else "no"
        ratios = [results.ratio(now, released, figure) for figure in ("server_s", "client_s", "setup_s")]
        ratios.append(quotient(results.get(now, "server_bytes"), results.get(released, "server_bytes")))
        rows.append([label, same, *map(cells.times, ratios)])
    return cells.markdown(rows)
