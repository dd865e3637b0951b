"""`hpo plan`'s prediction beside the time that `hpo run` then takes.

python -m benchmarks.plan
"""

import json
import tempfile
from pathlib import Path

from benchmarks.workloads import command, rates, settings, write


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        cnn = settings("mnist-cnn", folder) | {"rounds": 20, "search": {"client_lr": rates(40)}}
        resnet = settings("resnet20", folder) | {"rounds": 3, "search": {"client_lr": rates(3)}}
        cases = [
            *(("digits", sampler) for sampler in ("grid", "tpe", "budget")),
            ("digits-compare", "grid"),
            (write(folder, cnn, "mnist-cnn"), "grid"),
            (write(folder, resnet, "resnet20"), "grid"),
        ]
        for number, (study, sampler) in enumerate(cases):
            planning, out = command("plan", "--study", study, "--json", folder=folder)
            (cost,) = [cost for cost in json.loads(out)["costs"] if cost["sampler"] == sampler]
            wall, _ = command(
                "run", "--study", study, "--sampler", sampler, "--name", number, folder=folder
            )
            print(
                f"{Path(study).stem}, {sampler}: predicted {cost['seconds']:.1f} s, "
                f"took {wall:.1f} s ({cost['seconds'] / wall - 1:+.0%}); plan: {planning:.0f} s",
                flush=True,
            )


if __name__ == "__main__":
    main()
