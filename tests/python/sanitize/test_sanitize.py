"""`warpwright sanitize`, on whole CUDA programs that nvcc builds as the tests run."""

import json
import re
from pathlib import Path

import pytest

from warpwright import _simulator
from warpwright._base.toolkit import find_tool
from warpwright._launch.cuda_program.flags import sort_flags
from warpwright.cli import main

HERE = Path(__file__).parent

pytestmark = pytest.mark.skipif(find_tool("nvcc") is None, reason="needs nvcc")


@pytest.fixture(scope="module")
def calls(tmp_path_factory):
    program = str(tmp_path_factory.mktemp("sanitize") / "calls")
    assert main(["sanitize", str(HERE / "calls.cu"), "-lcuda", "-o", program, "--", "memory"]) == 0
    return program


@pytest.fixture(scope="module")
def mistakes(tmp_path_factory):
    program = str(tmp_path_factory.mktemp("sanitize") / "mistakes")
    assert main(["sanitize", str(HERE / "mistakes.cu"), "-o", program, "--", "failure"]) == 1
    return program


@pytest.fixture
def sanitize(capfd):
    def run(*words):
        capfd.readouterr()
        status = main(["sanitize", "--json", *map(str, words)])
        out, err = capfd.readouterr()
        return status, json.loads(out), err

    return run


def marks(places):
    return [place["source"].partition("// ")[2] for place in places]


@pytest.mark.parametrize(
    "part",
    ["memory", "pitched", "symbols", "properties", "clusters", "tensor_maps", "graphs", "repeats"],
)
def test_the_runtime_answers_as_cuda_does(calls, sanitize, part):
    status, result, err = sanitize(calls, "--", part)
    assert (status, result["findings"]) == (0, []), err
    assert f"{part} is right" in err


def test_the_program_keeps_its_standard_output(calls, capfd):
    assert main(["sanitize", calls, "--", "printing"]) == 0
    out, err = capfd.readouterr()
    assert out == "the kernel says 5\n" * 4 + "printing is right\n"
    assert err.endswith(": no errors in 4 launches\n")


@pytest.mark.parametrize(
    ("case", "name", "lines"),
    [
        ("two_streams", "data-race", {"take", "fill", "first launch", "second launch"}),
        ("event_too_soon", "data-race", {"take", "fill", "allocation"}),
        ("default_stream", "data-race", {"take", "fill"}),
        ("interleaved", "data-race", {"fill"}),
        ("atomics", "data-race", {"fill"}),
        ("flags", "data-race", {"publish", "subscribe"}),
        ("copy_out", "data-race", {"copy out", "fill"}),
        ("copy_constant", "data-race", {"copy constant", "scale"}),
        ("pageable_copy", "unfinished-copy", {"pageable copy", "take"}),
        ("early_free", "data-race", {"early free", "fill"}),
        ("graph_fork", "data-race", {"take", "fill"}),
        ("early_read", "early-access", {"early", "fill"}),
        ("early_write", "early-access", {"fill", "late"}),
        ("early_by_two", "early-access", {"early", "fill"}),
        ("shared_race", "data-race", {"count", "bins"}),
        ("overrun", "out-of-bounds", {"fill", "allocation"}),
        ("use_after_free", "out-of-bounds", {"fill", "allocation", "free"}),
        ("long_copy", "invalid-call", {"long copy", "allocation"}),
        ("large_block", "invalid-call", {"large block"}),
        ("much_shared", "invalid-call", {"much shared"}),
        ("assertion", "trap", {"insist"}),
        ("hang", "deadlock", {"spin"}),
    ],
)
def test_a_mistake_is_found_at_its_lines_and_not_once_mended(mistakes, sanitize, case, name, lines):
    status, result, err = sanitize(mistakes, "--", case)
    [finding] = result["findings"]
    assert finding["name"] == name
    assert lines <= {*marks(finding["places"])}, err
    assert status == (finding["level"] == "error")
    assert finding["text"] in err
    assert "_Z" not in err

    status, result, err = sanitize(mistakes, "--", case, "mended")
    assert (status, result["findings"]) == (0, []), err


def test_a_report_uses_the_authors_names(mistakes, sanitize):
    assert "fill<1> on stream 1 writes it" in sanitize(mistakes, "--", "two_streams")[2]
    err = sanitize(mistakes, "--", "shared_race")[2]
    assert "race on bins+" in err
    assert re.search(r"called from .*mistakes.cu:\d+, in histogram\n", err)


@pytest.mark.parametrize(
    ("symbol", "name"),
    [
        ("plain", "plain"),
        ("_ZZ5countPiE4bins", "bins"),
        ("_ZZ3sumIfEvPT_E7partial", "partial"),
        ("_ZN3lib6reduceIfLi256EEEvPT_", "reduce<float, 256>"),
        ("_ZNK3lib4GemmclEi", "operator()"),
        ("_ZN3lib6launchI" + "N3lib4TileE" * 500 + "EEvv", "launch<...>"),
        ("_Z", "_Z"),
    ],
    ids=lambda text: text[:24],
)
def test_a_symbol_is_named_as_its_author_would(symbol, name):
    assert _simulator.demangle(symbol) == name


def test_a_finding_can_be_ignored(mistakes, sanitize):
    assert sanitize(mistakes, "--ignore", "data-race", "--", "two_streams")[0] == 0
    assert main(["sanitize", mistakes, "--ignore", "data-rice"]) == 2


def test_a_call_that_is_lacking_is_named_if_it_is_reached(mistakes, sanitize):
    status, result, _ = sanitize(mistakes, "--", "texture")
    assert status == 2
    assert result["not_simulated"]["message"] == "cudaCreateTextureObject is not simulated"
    assert marks([result["not_simulated"]]) == ["texture"]
    assert sanitize(mistakes, "--", "texture", "mended")[0] == 0


@pytest.mark.parametrize(("case", "exit_status"), [("failure", 7), ("host_reads_device", -11)])
def test_a_program_that_fails_by_itself_does_not_pass(mistakes, sanitize, case, exit_status):
    status, result, _ = sanitize(mistakes, "--", case)
    assert (status, result["passed"], result["exit_status"]) == (1, False, exit_status)


def test_a_program_that_does_not_compile_shows_nvccs_error(tmp_path, sanitize):
    (tmp_path / "broken.cu").write_text("#error this is broken\n")
    status, result, err = sanitize(tmp_path / "broken.cu")
    assert (status, result["passed"]) == (1, False)
    assert "this is broken" in err


def test_sources_link_on_the_device_and_may_have_spaces_in_their_paths(tmp_path, sanitize):
    folder = tmp_path / "my project"
    folder.mkdir()
    (folder / "the part.cu").write_text(
        "__device__ int sum;\n__device__ void add(int n) {\n"
        "  if (blockIdx.x) atomicAdd(&sum, n); else sum = 0;  // add\n}\n"
    )
    (folder / "the main.cu").write_text(
        "__device__ void add(int);\n__global__ void both() { add(AMOUNT); }\n"
        "int main() { both<<<2, 1>>>(); return cudaDeviceSynchronize(); }\n"
    )
    flags = ["-rdc=true", "-G", "-DAMOUNT=2", "-arch=sm_80", "--default-stream", "per-thread"]
    status, result, err = sanitize(folder / "the main.cu", folder / "the part.cu", *flags)
    assert (status, result["exit_status"]) == (1, 0), err
    assert marks(result["findings"][0]["places"])[:2] == ["add", "add"]


def test_the_manuals_report_is_what_its_program_gives(tmp_path, monkeypatch, capfd):
    page = (HERE.parents[2] / "docs" / "checking.md").read_text().split("\n## CUDA C++\n")[1]
    program, report = re.search(r"(?s)```cuda\n(.*?)```.*?```text\n(.*?)```", page).groups()
    (tmp_path / "square.cu").write_text(program)
    monkeypatch.chdir(tmp_path)
    assert main(["sanitize", "square.cu"]) == 1
    assert capfd.readouterr().err == report


@pytest.mark.parametrize(
    ("words", "architecture"),
    [
        ([], "90a"),
        (["-arch=native"], "90a"),
        (["-arch", "sm_80"], "80"),
        (
            ["-gencode", "arch=compute_100a,code=sm_100a", "-gencode=arch=compute_90,code=sm_90"],
            "100a",
        ),
    ],
)
def test_the_newest_architecture_that_is_named_is_simulated(words, architecture):
    flags = sort_flags([str(HERE / "calls.cu"), *words, "-O2"])
    assert (flags.architecture, flags.common) == (architecture, ["-O2"])


@pytest.mark.parametrize(
    ("words", "error"),
    [
        ([], "needs a source file"),
        (["nowhere.cu"], "no file nowhere.cu"),
        (["x", "-c"], "take -c"),
        (["a.cu", "-o", "./a.cu"], "would overwrite"),
        (["a.cu", "-o", "$HOME"], "would act on $"),
    ],
)
def test_wrong_usage_is_explained(words, error, tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.cu").touch()
    assert main(["sanitize", *words]) == 2
    assert error in capfd.readouterr().err
