"""Partitions, splits, batches and the named sets."""

import gzip
import hashlib
import http.server
import math
import pickle
import tarfile
import threading
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from fl_core import Compute, InputError, Settings, parts, simulate
from fl_core.data import partitions, ptb
from fl_core.data.batches import COUNT, ROWS, cohort
from fl_core.data.federated import VIEWS
from fl_core.data.splits import hold_out
from fl_core.objective import Simulator
from tests import reference


def deal(part, labels, clients, seed=0):
    offered = {"labels": labels, "clients": clients, "rng": np.random.default_rng(seed)}
    return partitions.deal(parts.parse("partition", part), offered | {"owners": labels})


def data_of(**settings):
    return Simulator(Compute("cpu")).task(Settings(**settings)).data


PARTITIONS = st.sampled_from(
    ["iid", "shards", "unequal-shards", "contiguous", "natural"]
) | st.builds(dict, name=st.just("dirichlet"), alpha=st.sampled_from([1e-4, 0.01, 0.1, 0.3, 100]))


@given(PARTITIONS, st.integers(1, 30), st.integers(0, 300), st.integers(1, 12), st.integers(0, 99))
def test_partitions_are_disjoint_complete_and_repeatable(part, clients, spare, classes, seed):
    labels = np.random.default_rng(seed).integers(classes, size=12 * clients + spare)
    pieces = deal(part, labels, clients, seed)
    assert sorted(np.concatenate(pieces)) == list(range(len(labels)))
    assert len(pieces) == (len(set(labels)) if part == "natural" else clients)
    assert min(map(len, pieces)) >= (10 if isinstance(part, dict) else 1)
    assert all(map(np.array_equal, pieces, deal(part, labels, clients, seed)))


def test_dirichlet_ends_at_alpha_001_and_skews_as_alpha_falls():
    labels = np.arange(50_000) % 10

    def purity(alpha):
        pieces = deal({"name": "dirichlet", "alpha": alpha}, labels, 100)
        assert min(map(len, pieces)) >= 10
        return sum(np.bincount(labels[piece]).max() for piece in pieces) / len(labels)

    assert purity(0.01) > 0.85 > purity(0.3) > 0.35 > purity(100)


def test_shards_have_the_papers_sizes():
    labels = np.arange(60_000) % 10
    equal, unequal = deal("shards", labels, 100), deal("unequal-shards", labels, 100)
    assert {len(piece) for piece in equal} == {600}
    assert max(len(set(labels[piece])) for piece in equal) == 2
    assert all(len(piece) % 50 == 0 for piece in unequal)
    assert max(map(len, unequal)) > 5 * min(map(len, unequal))
    assert deal({"name": "contiguous", "size": 250}, labels, 100)[3].tolist() == [*range(750, 1000)]


@pytest.mark.parametrize(
    ("pieces", "cause"),
    [
        ([[0, 1], [1]], "two clients"),
        ([[0], []], "without samples"),
        ([[0], [99]], "row numbers"),
        ([[0]], "made 1 clients"),
    ],
)
def test_an_own_partition_is_checked(pieces, cause):
    with pytest.raises(InputError, match=cause):
        deal(lambda: pieces, np.arange(5), 2)


@given(st.lists(st.integers(1, 60), min_size=1, max_size=8), st.integers(0, 99))
def test_a_hold_out_is_stratified(sizes, seed):
    labels = np.repeat(np.arange(len(sizes) + 1), [*sizes, 30])
    kept, held = hold_out(labels, 0.1, np.random.default_rng(seed))
    assert sorted([*kept, *held]) == list(range(len(labels)))
    assert set(labels[kept]) == set(labels)
    assert np.abs(np.bincount(labels[held]) - 0.1 * np.bincount(labels)).max() < 1.6


def test_no_client_trains_on_validation_samples(small):
    data = data_of(**small)
    trained = {tuple(row) for row in data.train.x[np.concatenate(data.clients)].tolist()}
    assert len(trained) == 180 and len(data.selection.x) == 20
    assert not trained & {tuple(row) for row in data.selection.x.tolist()}
    assert data_of(**small, select_on="test").sizes.sum() == 200


@pytest.mark.parametrize("least", [1, 2])
@pytest.mark.parametrize("batch", [2, 7, 16, 500])
def test_batches_are_shuffled_epochs_with_a_short_last_one(small, batch, least):
    settings = Settings(**small).replace({"local_epochs": 3, "batch_size": batch})
    data = data_of(**small)
    visits = cohort(data, settings, 0, least)
    assert len({visit.client for visit in visits}) == 3
    for visit in visits:
        rows = data.clients[visit.client]
        assert visit.share == len(rows) / sum(data.sizes[v.client] for v in visits)
        batches = [draw[ROWS, : draw[COUNT, 0]] for draw in visit.draws]
        epochs = np.concatenate(batches).reshape(3, -1)
        assert epochs.shape[1] == len(rows) - (least == 2 and len(rows) % batch == 1)
        assert all(len(set(epoch)) == len(epoch) and set(epoch) <= set(rows) for epoch in epochs)
        assert all(len(b) == min(batch, len(rows)) for b in batches[: visit.steps_per_epoch - 1])
        assert epochs[0].tolist() != epochs[1].tolist()


def test_cohorts_are_uniform(small):
    data, settings = data_of(**small), Settings(**small)
    drawn = [visit.client for r in range(500) for visit in cohort(data, settings, r, 1)]
    assert np.abs(np.bincount(drawn) - 300).max() < 40


def test_augmentation_is_every_crop_and_flip_of_the_black_padded_image(small, files):
    data = data_of(**small | {"data": {"name": "cifar10", "path": files["pictures"]}})
    got, _ = data.batch(torch.zeros(VIEWS, dtype=torch.int64), torch.arange(VIEWS))
    padded = F.pad(data.train.x[0].permute(2, 0, 1) / 255, (4, 4, 4, 4))
    crops = [padded[:, y : y + 16, x : x + 16] for x in range(9) for y in range(9)]
    mean, deviation = torch.tensor([[0.4914, 0.4822, 0.4465], [0.2470, 0.2435, 0.2616]])[
        ..., None, None
    ]
    want = (torch.stack([*crops, *(crop.flip(2) for crop in crops)]) - mean) / deviation
    assert torch.allclose(got, want, atol=1e-5)


@pytest.fixture
def web(tmp_path):
    """A folder that is served on loopback, and the paths that were asked for."""
    asked = []

    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_message(self, *_):
            asked.append(self.path)

    (folder := tmp_path / "web").mkdir()
    with http.server.HTTPServer(("127.0.0.1", 0), partial(Handler, directory=folder)) as server:
        threading.Thread(target=partial(server.serve_forever, 0.01), daemon=True).start()
        yield folder, f"http://127.0.0.1:{server.server_port}", asked
        server.shutdown()


def md5(path):
    return hashlib.md5(Path(path).read_bytes()).hexdigest()


def write_text_corpus(folder):
    for split, lines in (("train", 120), ("valid", 9), ("test", 11)):
        (folder / f"ptb.{split}.txt").write_text(" the cat sat on <unk> mat \n" * lines)


def test_ptb_is_downloaded_checked_and_cached(web, monkeypatch):
    folder, url, asked = web
    write_text_corpus(folder)
    monkeypatch.setattr(ptb, "URL", url)
    settings = Settings(data="ptb", model="transformer", rounds=1)
    with pytest.raises(InputError, match="no intact copy"):
        Simulator().source(settings)
    monkeypatch.setattr(ptb, "MD5", {split: md5(folder / f"ptb.{split}.txt") for split in ptb.MD5})
    source = Simulator().source(settings)
    assert source.train[0].shape == (839 // 35, 35) and len(source.class_names) == 7
    assert np.array_equal(source.train[0].ravel()[1:], source.train[1].ravel()[:-1])
    asked.clear()
    Simulator().source(settings)
    assert not asked


def test_perplexity_counts_every_token_once(tmp_path):
    write_text_corpus(tmp_path)
    model = {"name": "transformer", "dropout": 0}
    settings = Settings(
        data={"name": "ptb", "path": "."}, model=model, clients=3, per_round=2, local_steps=2,
        batch_size=3, rounds=1,
    )  # fmt: skip
    trained, test = reference.train(settings).eval(), Simulator().source(settings).test
    x, y = map(torch.from_numpy, test)
    total = F.cross_entropy(trained(x).flatten(0, 1)[:76], y.flatten()[:76], reduction="sum")
    for engine in ("lanes", "plain"):
        result = simulate(settings, engine=engine, device="cpu")
        assert result.test_score == pytest.approx(math.exp(total.item() / 76), rel=1e-4)


def test_cifar_is_downloaded_through_torchvision(web, monkeypatch, capsys):
    from torchvision.datasets import CIFAR100

    folder, url, _ = web
    pixels = np.random.default_rng(0).integers(256, size=(4, 3, 32, 32), dtype=np.uint8)
    batch = {"data": pixels.reshape(4, -1), "fine_labels": [0, 1, 0, 1]}
    with tarfile.open(folder / CIFAR100.filename, "w:gz") as archive:
        for name, content in (
            ("train", batch),
            ("test", batch),
            ("meta", {"fine_label_names": ["a", "b"]}),
        ):
            Path(name).write_bytes(pickle.dumps(content))
            archive.add(name, f"{CIFAR100.base_folder}/{name}")
    monkeypatch.setattr(CIFAR100, "url", f"{url}/{CIFAR100.filename}")
    settings = Settings(data="cifar100", model="resnet20", rounds=1)
    with pytest.raises(InputError, match="no intact copy"):
        Simulator().source(settings)
    monkeypatch.setattr(CIFAR100, "tgz_md5", md5(folder / CIFAR100.filename))
    monkeypatch.setattr(CIFAR100, "train_list", [["train", md5("train")]])
    monkeypatch.setattr(CIFAR100, "test_list", [["test", md5("test")]])
    monkeypatch.setitem(CIFAR100.meta, "md5", md5("meta"))
    source = Simulator().source(settings)
    assert np.array_equal(source.train[0], pixels.transpose(0, 2, 3, 1))
    assert source.class_names == ["a", "b"] and source.augment
    assert capsys.readouterr().out == ""


def test_mnist_is_downloaded_through_torchvision(web, monkeypatch):
    from torchvision.datasets import MNIST

    folder, url, _ = web
    images = np.array([0x803, 4, 28, 28], ">i4").tobytes() + bytes(range(196)) * 16
    labels = np.array([0x801, 4], ">i4").tobytes() + bytes([0, 1, 1, 0])
    for name, _ in MNIST.resources:
        (folder / name).write_bytes(gzip.compress(images if "images" in name else labels))
    monkeypatch.setattr(MNIST, "mirrors", [f"{url}/"])
    monkeypatch.setattr(MNIST, "resources", [(n, md5(folder / n)) for n, _ in MNIST.resources])
    source = Simulator().source(Settings(data="MNIST", model="mnist-cnn", rounds=1))
    assert source.train[0].shape == (4, 28, 28, 1) and source.test[1].tolist() == [0, 1, 1, 0]
