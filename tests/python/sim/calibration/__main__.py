"""Records what this machine's GPU gives for every case: `python -m calibration`."""

import json

from calibration import CASES, RECORD
from calibration.case import digest
from warpwright._base.devices import current_gpu

gpu = current_gpu()
if gpu is None or not gpu.runs("sm_90a"):
    raise SystemExit("recording needs a Hopper GPU")
digests = {name: digest(case.run_on(gpu)) for name, case in CASES.items()}
RECORD.write_text(json.dumps({"gpu": gpu.name, "digests": digests}, indent=0) + "\n")
