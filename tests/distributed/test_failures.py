"""Whatever goes wrong on one rank ends the whole job, with the reason and a non-zero status."""

import pytest

import autograd_lite as ag

FAULTS = {
    "exception": ("raise KeyError('no such column')", ["Rank 1 of 2", "no such column"]),
    "killed": ("os.kill(os.getpid(), signal.SIGKILL)", ["9"]),
    "exit with a message": ("sys.exit('out of data')", ["out of data", "end of the script"]),
    "early finish": ("sys.exit(0)", ["rank 0: all_reduce", "rank 1: the end of the script"]),
    "other shape": ("dist.all_reduce(np.ones(3))", ["float64 (2,)", "float64 (3,)"]),
    "other call": ("dist.broadcast(np.ones(2))", ["rank 0: all_reduce", "rank 1: broadcast"]),
}


@pytest.mark.parametrize(("fault", "words"), FAULTS.values(), ids=FAULTS)
def test_a_fault_on_one_rank_ends_the_job(launch, tmp_path, fault, words):
    done = launch(
        2,
        f"""
        dist.save({{"writer": rank}}, "last")
        if rank == 1:
            {fault}
        dist.all_reduce(np.ones(2))
        dist.save({{"writer": "too late"}}, "last")
        """,
        check=False,
    )
    assert done.returncode != 0
    assert [word for word in words if word not in done.stdout + done.stderr] == []
    assert ag.load(tmp_path / "last") == {"writer": 0}


def test_every_rank_hears_of_a_disagreement_or_of_rank_zeros_error(launch):
    launch(
        2,
        """
        import pytest
        from autograd_lite.errors import DistributedError

        for model, lr, message in [
            (nn.Linear(2, 3 + rank), 1, r"parameter 0 as float32 .3, 2., where rank 1 .*4, 2"),
            (nn.Linear(2, 3, bias=rank == 0), 1, "rank 0 has parameter 1"),
            (nn.Linear(2, 3), 1 + rank, "lr=1.*lr=2"),
        ]:
            with pytest.raises(DistributedError, match=message):
                dist.DistributedOptimizer(ag.optim.SGD(model.parameters(), lr=lr))
        with pytest.raises(FileNotFoundError):
            dist.load("missing")
        """,
    )


def test_a_rank_that_dies_before_the_import_does_not_hang_the_job(launch, tmp_path):
    script = tmp_path / "early.py"
    script.write_text(
        "import os\nassert os.environ['PMI_RANK'] == '0', 'no data here'\n"
        "import autograd_lite.distributed"
    )
    done = launch(2, script, check=False, AUTOGRAD_LITE_START_TIMEOUT="1")
    assert done.returncode != 0 and "no data here" in done.stderr


def test_the_launcher_of_another_mpi_is_refused(launch):
    done = launch(0, "", check=False, OMPI_COMM_WORLD_SIZE="4")
    assert done.returncode != 0 and "MPI sees one process" in done.stderr


def test_missing_mpi_says_what_to_install(launch, tmp_path):
    (tmp_path / "mpi4py.py").write_text("raise ImportError")
    assert 'pip install ".[distributed]"' in launch(0, "", check=False).stderr
