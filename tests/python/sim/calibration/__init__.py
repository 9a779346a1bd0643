"""Small kernels, one for each behaviour that a Hopper GPU can settle."""

from pathlib import Path

from calibration import arithmetic, copies, synchronization, tensor_cores

RECORD = Path(__file__).with_name("recorded.json")  # digests of a real GPU's outputs

CASES = {
    case.name: case
    for module in (arithmetic, copies, synchronization, tensor_cores)
    for case in module.cases()
}
