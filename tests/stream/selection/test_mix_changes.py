"""A mix whose weights, epoch size or sources differ when it resumes."""

import json
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.columns.data import write
from tests.stream.selection.running import run
from wdsload import Dataset, Loader, WdsloadError, mix
from wdsload.stream.resume import mix_state

SIZE = 400


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    def source(name, growth):
        samples = [{"__key__": f"{name}{n}", "bin": bytes(n * growth)} for n in range(SIZE)]
        return Dataset(write(tmp_path_factory.mktemp(name), samples, shard_samples=70))

    return {"a": source("a", 20), "b": source("b", 0), "c": source("c", 7)}


def mixed(sources, weights, epoch_size, buffer=30):
    blend = mix([sources[name] for name in weights], list(weights.values()), epoch_size=epoch_size)
    return blend.shuffle(buffer) if buffer else blend


def keys(samples):
    return [sample["__key__"] for sample in samples]


phases = st.fixed_dictionaries(
    {
        "weights": st.dictionaries(
            st.sampled_from("abc"), st.sampled_from([0, 1, 2, 5]), min_size=1
        ),
        "epoch_size": st.sampled_from([20, 45, 90]),
        "ranks": st.integers(1, 3),
        "steps": st.none() | st.integers(0, 6),
    }
).filter(lambda phase: any(phase["weights"].values()))


@settings(max_examples=20)
@given(st.lists(phases, min_size=1, max_size=4), st.sampled_from([None, 5, 300]), st.booleans())
def test_every_source_goes_on_with_no_repeat_and_no_gap(sources, history, buffer, drop_last):
    _, state = run(mixed(sources, dict.fromkeys("abc", 1), 30, buffer), steps=0)
    seen = []
    for phase in history:
        blend = mixed(sources, phase["weights"], phase["epoch_size"], buffer)
        samples, state = run(blend, phase["ranks"], 4, state, phase["steps"], drop_last=drop_last)
        assert {key[0] for key in keys(samples)} <= {n for n, w in phase["weights"].items() if w}
        seen += keys(samples)
    for name in "abc":
        # End the epoch, and then take just what is left of this source's first pass.
        blend = mixed(sources, {name: 1}, 1, buffer)
        samples, after = run(blend, state=state)
        own = [key for key in seen + keys(samples) if key[0] == name]
        own += keys(run(mixed(sources, {name: 1}, SIZE - len(own), buffer), 1, 64, after)[0])
        assert sorted(own) == sorted(f"{name}{n}" for n in range(SIZE))


def test_the_epoch_goes_on_to_its_size_with_the_new_weights(sources):
    first, state = run(mixed(sources, {"a": 1, "b": 1}, 200), ranks=2, steps=10)
    changed = mixed(sources, {"c": 2, "a": 1}, 200)
    rest, after = run(changed, ranks=3, state=state)
    assert Counter(key[0] for key in keys(rest)) == {"a": 40, "c": 80} and len(first) == 80
    assert after["epoch"] == 1 and len(run(changed, state=after)[0]) == 200
    assert len(json.dumps(after)) < 2000


def test_a_changed_mix_resumes_like_any_other(sources):
    _, state = run(mixed(sources, {"a": 1, "b": 1}, 200), ranks=2, steps=10)
    changed = mixed(sources, {"a": 3, "b": 1}, 200)
    whole, _ = run(changed, state=state, epochs=2, num_workers=2)
    first, middle = run(changed, state=state, steps=7, num_workers=2)
    assert keys(first + run(changed, state=middle, epochs=2, num_workers=2)[0]) == keys(whole)
    loader = Loader(changed, 4)
    fresh = loader.state_dict()
    loader.load_state_dict(middle)
    loader.load_state_dict(fresh)
    assert loader.state_dict() == fresh


def test_the_state_does_not_grow_with_the_changes(sources):
    state, sizes = None, []
    for turn in range(12):
        _, state = run(mixed(sources, {"a": 1 + turn % 2, "b": 1}, 40), state=state, steps=3)
        _, state = run(mixed(sources, {"a": 3, "b": 2}, 40), state=state, epochs=2)
        sizes.append(len(json.dumps(state)))
    assert max(sizes) < 1.2 * sizes[0]


def test_a_state_of_the_first_release_takes_new_weights(sources):
    first, state = run(mixed(sources, {"a": 1, "b": 2}, 300), ranks=2, steps=10)
    changed = mixed(sources, {"a": 3, "b": 1, "c": 1}, 250)
    released = {name: state[name] for name in ("version", "plan", "dataset", "epoch", "legs")}
    rest = keys(run(changed, state=released)[0])
    assert rest == keys(run(changed, state=state)[0]) and not set(rest) & set(keys(first))


def test_what_cannot_go_on_is_refused_with_what_differs(sources, monkeypatch):
    a, b, c = sources.values()
    _, state = run(mix([a, b], [1, 1], epoch_size=99), steps=2)
    fewer = a.subset(indices=range(9))
    for other, message in [
        (mix([fewer, b], [1, 1], epoch_size=99), r"source 0.*filter.*weight of 0"),
        (mix([a, b], [1, 1], epoch_size=99, seed=1), "mix seed was 0 and is now 1"),
        (mix([c], [1], epoch_size=99), "no source of the mix is the same"),
        (mix([a, b], [1, 2], epoch_size=99).select(bool), "counted was True"),
    ]:
        with pytest.raises(WdsloadError, match=message):
            run(other, state=state)
    assert len(run(mix([a, fewer, b], [0, 1, 1], epoch_size=99), state=state)[0]) == 91
    state["plan"] = state["plan"].replace('"cursors": [', '"cursors": [[7], ')
    with pytest.raises(WdsloadError, match="damaged"):
        run(mix([a, b], [1, 1], epoch_size=99), state=state)

    monkeypatch.setattr(mix_state, "MOST_SHARDS", 3)
    first, state = run(mixed(sources, {"a": 1, "b": 1}, 99), steps=2)
    with pytest.raises(WdsloadError, match=r"too many shards.*weight of 0"):
        run(mixed(sources, {"b": 1}, 99), state=state)
    assert not set(keys(first)) & set(
        keys(run(mixed(sources, {"a": 0, "b": 1}, 99), state=state)[0])
    )


def test_many_sources_and_a_rare_one_read_little(sources, reads):
    parts = [sources["a"].subset(indices=range(n, n + 10)) for n in range(0, SIZE, 10)]
    blend = mix([*parts, sources["b"]], [1] * 40 + [1e-5], epoch_size=200)
    found = keys(run(blend, ranks=2)[0])
    assert sorted(found) == sorted(f"a{n}" for n in range(SIZE) if n % 10 < 5)
    assert len(reads) <= 3 * 2 * 40
