def test_the_demo_compiles_assembles_runs_and_checks(cli):
    status, out, err = cli("demo")
    assert (status, err) == (0, "")
    assert "step10_launch_control" in out
    assert "PTX for sm_100a" in out
    assert "attention.blackwell" in out
    assert out.count(" 0 bytes spilled") == out.count("agrees with NumPy") == 2
