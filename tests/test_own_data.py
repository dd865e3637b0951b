"""Tables, image folders, Datasets, and own losses and metrics."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import torch.nn.functional as F
from PIL import Image
from torch import nn
from torch.utils.data import TensorDataset

from fl_core import Compute, InputError, Objective, Settings, simulate
from fl_core.objective import Simulator
from fl_core.runs import Job
from tests import reference
from tests.commands import hpo, write

TABLE = {"name": "csv", "path": "t.csv", "label": "diagnosis", "client": "site"}


@pytest.fixture
def frame():
    rng = np.random.default_rng(0)
    dose, ward = (
        rng.normal(1000, 200, 300).round(2),
        rng.choice(["None", "east, upper", "west"], 300),
    )
    sick = (dose - 1000) / 200 + (ward == "west") > 0.4
    columns = {
        "site": rng.choice(["A", "B", "C"], 300),
        "dose": dose,
        "ward": ward,
        "age": rng.integers(20, 90, 300),
    }
    table = pd.DataFrame(
        columns | {"smoker": rng.random(300) < 0.3, "diagnosis": np.where(sick, "ill", "well")}
    )
    table.to_csv("t.csv", index=False)
    return table


def on(data, **changes):
    return Settings(
        **{
            "data": data,
            "model": "mlp",
            "per_round": 2,
            "rounds": 20,
            "client_lr": 0.1,
            "local_steps": 5,
        }
        | changes
    )


def digest(data=TABLE):
    return Simulator().fingerprints(on(data))["data"]


def test_a_table_trains_with_a_client_for_each_site(frame):
    data = Simulator(Compute("cpu")).task(on(TABLE)).data
    assert len(data.clients) == 3 and data.source.class_names == ["ill", "well"]
    assert data.input_shape == (6,) and len(data.test.y) == 60
    trained = data.inputs(data.train.x[np.concatenate(data.clients)])
    assert trained[:, 0].mean().abs() < 1e-4 < data.inputs(data.train.x)[:, 0].mean().abs()
    assert trained[:, 0].std(correction=0) == pytest.approx(1, abs=1e-4)
    assert trained[:, 1:4].sum(1).unique().tolist() == [1]
    assert simulate(on(TABLE)).test_score > 88


SAVED = {
    "mark and CRLF": lambda f: "\ufeff" + f.to_csv(index=False, lineterminator="\r\n"),
    "semicolons, decimal commas": lambda f: f.to_csv(index=False, sep=";", decimal=","),
    "semicolons, decimal points": lambda f: f.to_csv(index=False, sep=";"),
    "tabs": lambda f: f.to_csv(index=False, sep="\t"),
    "tabs, decimal commas": lambda f: f.to_csv(index=False, sep="\t", decimal=","),
    "blank rows": lambda f: "\n" + f.to_csv(index=False).replace("well\n", "well\n\n,,,,,\n"),
    "title": lambda f: "Patients by diagnosis, 2026\ndiagnosis,,,\n\n" + f.to_csv(index=False),
    "letter case": lambda f: f.rename(columns=lambda name: f" {name.upper()} ").to_csv(index=False),
    "all quoted": lambda f: f.to_csv(index=False, quoting=1),
    "row numbers": lambda f: f.to_csv(),
    "trailing separator": lambda f: f.to_csv(index=False).replace("\n", ",\n"),
    "spaces": lambda f: f.to_csv(index=False, sep="|").replace("|", " | "),
}


@pytest.mark.parametrize("form", SAVED)
def test_a_table_as_people_save_it_is_the_same_data(frame, form):
    clean = digest()
    Path("t.csv").write_bytes(SAVED[form](frame).encode())
    assert digest() == clean


def with_cell(column, value):
    def change(frame):
        frame = frame.astype({column: object})
        frame.loc[5, column] = value
        return frame.to_csv(index=False)

    return change


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (with_cell("dose", ""), 'line 7: "dose" has a missing'),
        (with_cell("dose", "inf"), 'line 7: "dose" has a missing or infinite'),
        (with_cell("diagnosis", "NaN"), 'line 7: "diagnosis" has a missing'),
        (with_cell("ward", " "), 'line 7: "ward" has a missing'),
        (with_cell("dose", "high"), 'line 7: "dose" holds numbers, but "high"'),
        (with_cell("dose", "1,234.5"), '"1,234.5" is not a plain one'),
        (lambda f: f.assign(dose="1,234").to_csv(index=False, sep="\t"), "set data.decimal"),
        (with_cell("diagnosis", "Ill"), "spell them alike"),
        (lambda f: f.to_csv(index=False).replace('"', ""), "cells and the header has 6"),
        (
            lambda f: f.assign(id=[f"p{i}" for i in f.index]).to_csv(index=False),
            'data.drop = ["id"]',
        ),
        (lambda f: f.rename(columns={"age": "Dose"}).to_csv(index=False), "two columns"),
        (
            lambda f: f.rename(columns={"diagnosis": "diagnoses"}).to_csv(index=False),
            'did you mean "diagnoses"',
        ),
        (lambda f: f.rename(columns={"site": "sites"}).to_csv(index=False), 'did you mean "sites"'),
        (lambda f: f[:0].to_csv(index=False), "no rows"),
        (lambda f: "é" + f.to_csv(index=False), "data.encoding"),
    ],
)
def test_an_ambiguous_table_is_refused_with_the_cause(frame, change, cause):
    Path("t.csv").write_bytes(change(frame).encode("cp1252"))
    with pytest.raises(InputError) as error:
        digest()
    assert cause in str(error.value)


def test_a_test_file_in_another_order_and_dropped_and_coded_columns(frame):
    frame[:200].to_csv("t.csv", index=False)
    frame[200:].iloc[:, :0:-1].rename(columns=str.title).to_csv("u.csv", index=False, sep=";")
    data = TABLE | {"test_path": "u.csv", "drop": ["Smoker"], "categorical": ["age"]}
    source = Simulator().source(on(data))
    assert source.test[0].shape == (100, 4 + frame["age"].nunique())
    assert source.test[0][:, 0].tolist() == pytest.approx(frame["dose"][200:].tolist())
    frame[200:].assign(diagnosis="new").to_csv("u.csv", index=False)
    with pytest.raises(InputError, match='"new" is in the test split but not'):
        digest(data)


def test_regression_is_scored_and_saved_in_the_labels_units(frame):
    frame.assign(cost=50 * frame["dose"] + 1e5).drop(columns="diagnosis").to_csv(
        "t.csv", index=False
    )
    study = {
        "data": TABLE | {"label": "cost"},
        "model": {"name": "mlp", "layers": 0},
        "loss": "mse",
    }
    write(study, per_round=2, rounds=25, client_lr=0.02)
    score = hpo("train", "--study", "s.toml", "--save", "m.pt", "--json").json["test_score"]
    assert 0 < score < 1e-3 * (50 * 200) ** 2
    notes, model = (
        json.loads(Path("m.json").read_text()),
        nn.Sequential(nn.Flatten(), nn.Linear(6, 1)),
    )
    model.load_state_dict(torch.load("m.pt"))
    x = (torch.tensor([[1100.0, 0, 0, 1, 40, 0]]) - torch.tensor(notes["mean"])) / torch.tensor(
        notes["std"]
    )
    assert model(x).item() * notes["target_std"] + notes["target_mean"] == pytest.approx(
        155_000, rel=0.002
    )


def save_images(files, size=None):
    arrays = np.load(files["pictures"])
    for split in ("train", "test"):
        for i, (x, y) in enumerate(zip(arrays[f"x_{split}"], arrays[f"y_{split}"], strict=True)):
            (folder := Path("photos", split.title(), ["cat", "dog", "eel"][y])).mkdir(
                parents=True, exist_ok=True
            )
            Image.fromarray(x).resize(size or (16, 16)).convert("RGBA" if i % 2 else "RGB").save(
                folder / f"{i}.PNG"
            )
            (folder / ".DS_Store").touch(), (folder / "Thumbs.db").touch()


def test_an_image_folder(files):
    save_images(files)
    settings = on("photos", clients=4, rounds=3, client_lr=0.01)
    assert Simulator().source(settings).class_names == ["cat", "dog", "eel"]
    assert simulate(settings).test_score > 90
    Image.new("L", (40, 30)).save("photos/Train/dog/odd.jpg")
    with pytest.raises(InputError, match=r"odd\.jpg is 40×30.*data\.size"):
        simulate(settings)
    assert Simulator().source(settings.replace({"data.size": 8})).train[0].shape == (121, 8, 8, 3)
    Path("photos/Train/dog/odd.jpg").write_text("no picture")
    with pytest.raises(InputError, match=r"odd\.jpg is corrupt"):
        simulate(settings)


def test_datasets_whole_or_by_client_equal_the_same_arrays(small):
    a = {key: torch.from_numpy(value) for key, value in np.load(small["data"]).items()}
    whole, test = TensorDataset(a["x_train"], a["y_train"]), TensorDataset(a["x_test"], a["y_test"])
    settings = Settings(**small).replace({"partition": "iid", "clients": 4})
    assert simulate(settings.replace({"data": lambda: (whole, test)})) == simulate(settings)
    sites = [TensorDataset(*whole[a["client_train"] == i]) for i in range(5)]
    data = Simulator().task(Settings(**small).replace({"data": lambda: (sites, test, test)})).data
    assert data.sizes.tolist() == list(map(len, sites)) and len(data.selection.y) == 90


def test_text_labels_in_arrays(small):
    arrays = dict(np.load(small["data"]))
    np.savez(
        "d.npz",
        **arrays | {key: np.array(["a", "b", "c"])[arrays[key]] for key in ("y_train", "y_test")},
    )
    assert simulate(Settings(**small | {"data": "d.npz"})) == simulate(Settings(**small))


def weighted(output, target):
    return F.cross_entropy(
        output, target, weight=torch.tensor([1.0, 5.0, 0.2], device=output.device)
    )


@pytest.mark.parametrize(
    "loss", [F.cross_entropy, lambda o, t: F.cross_entropy(o, t, reduction="none"), weighted]
)
def test_an_own_loss_matches_a_plain_loop_despite_padding(small, loss, monkeypatch):
    settings = Settings(**small, loss=loss)
    results = [simulate(settings, engine=engine, device="cpu") for engine in ("lanes", "plain")]
    monkeypatch.setattr(
        reference, "F", type("F", (), {"cross_entropy": lambda o, t: loss(o, t).mean()})
    )
    for result in results:
        assert reference.distance(result.weights, reference.train(settings).state_dict()) < 1e-5


def test_own_parts_equal_their_built_in_twins(small):
    def momentum(update, state, beta=0.9):
        v = beta * state.get("v", 0) + update
        return v, {"v": v}

    def wrong(output, target, scale):
        return scale * (output.argmax(1) != target).float().mean()

    own = Settings(
        **small, server=momentum, client_schedule=lambda r, horizon: 1 - r / horizon,
        metric={"name": wrong, "direction": "minimize", "scale": 100},
    )  # fmt: skip
    twin = Settings(**small, server="fedavgm", schedules="con-lin")
    got = Objective(own).many([{"server.beta": beta} for beta in (0.2, 0.7)])
    want = Objective(twin).many([{"server.momentum": beta} for beta in (0.2, 0.7)])
    assert own.direction == "minimize" and got[0].score != got[1].score
    assert [r.score for r in got] == pytest.approx([100 - r.score for r in want])


def test_an_unseeded_random_split_is_the_same_each_time():
    def load():
        whole = TensorDataset(torch.randn(90, 2), torch.arange(90) % 2)
        return torch.utils.data.random_split(whole, [70, 20])

    assert digest(load) == digest(load)


def test_editing_files_does_not_change_a_running_study(small):
    Path("own.py").write_text("def rule(update): return update, {}")
    settings, simulator = Settings(**small, server="own.py:rule"), Simulator()
    before = simulator.run([Job(settings)])
    Path("own.py").write_text("def rule(update): return -update, {}")
    assert simulator.run([Job(settings)]) == before != Simulator().run([Job(settings)])

    arrays = dict(np.load(small["data"]))
    np.savez("d.npz", **arrays)
    copied = settings.replace({"data": "d.npz"})
    simulator.fingerprints(copied), simulator.source(settings)
    np.savez("d.npz", **arrays | {"x_test": arrays["x_test"] + 1})
    with pytest.raises(InputError, match="data has changed"):
        simulator.source(copied)


def test_an_accent_is_one_category_however_it_is_encoded(frame):
    text = frame.to_csv(index=False).replace("west", "w\u00e9st")
    Path("t.csv").write_text(text.replace("\u00e9", "e\u0301", 5), "utf-8")
    assert Simulator().source(on(TABLE)).train[0].shape[1] == 6
