"""Writes the simulator's test kernels to a folder, for the fuzzer to start from."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "python" / "sim"))

import pipelines
import test_races
from calibration import CASES
from handwritten import source

texts = [case.prepare()[0].ptx for case in CASES.values()]
texts += [pipelines.gemm(target).ptx for target in pipelines.ROWS]
texts += [
    source(body.replace("REPAIR", repair), ["x"], threads=options.get("threads", 32))
    for body, _, repair, _, options in test_races.CASES.values()
]

folder = Path(sys.argv[1])
folder.mkdir(parents=True, exist_ok=True)
for number, text in enumerate(texts):
    (folder / f"{number}.ptx").write_text(text)
