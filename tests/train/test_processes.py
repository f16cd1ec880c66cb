"""Real processes, started by `accelerate launch` with the shipped configs."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from tests.support import runs
from tests.support.runs import ROOT, TOY, finish, free_port, refusal, start, toy

# 35 rows make 9 batches an epoch, so on two processes the last update has a filler.
# The scores of 139 validation rows reach the main process in more than one part.
SAME = "--rows 35 --valid_rows 139 --max_grad_norm 0.5 --ema_decay 0.7 --lr_scheduler linear"
ENDLESS = "--max_steps 1000000 --log_every 1 --eval_every 1000000 --save_every 1000000"


def test_one_process_two_processes_and_two_machines_agree():
    finish(start(TOY, f"{SAME} --batch_size 8 --output_dir one", "cpu"))
    assert "2 processes" in finish(start(TOY, f"{SAME} --output_dir two", "multi_cpu"))
    port = free_port()
    far = f"{SAME} --run_ahead --output_dir far"  # with the sums and decisions that GPUs would make
    machines = [start(TOY, far, "multi_node", f"--machine_rank {rank}", port) for rank in (0, 1)]
    for machine in machines:
        finish(machine)
    for run in ("two", "far"):
        assert runs.read_json(f"{run}/run.json")["processes"] == 2
        assert runs.metrics(run)["valid"]["in_order"] == 1
        runs.assert_close("one", run)
        assert [pytest.approx(entry, abs=1e-5) for entry in runs.log("one")] == runs.log(run)


def test_sigterm_to_one_rank_saves_all_and_one_process_goes_on_with_the_same_dropout(capsys):
    flags = f"{SAME} --dropout 0.3"
    output = finish(start(TOY, f"{flags} --at step:6 --do SIGTERM", "multi_cpu"), succeeds=False)
    assert "Stopped by SIGTERM at step 7" in output
    toy(flags)
    assert "keeping 8 examples an update: 1 process x 2 passes x 4" in capsys.readouterr().err
    toy(f"{flags} --gradient_accumulation_steps 2 --output_dir whole")
    runs.assert_close("whole", "run")


def test_three_processes_resume_bit_identically_and_score_fewer_examples_than_processes():
    flags = "--dropout 0.3 --carry --valid_rows 2 --width 300"
    finish(start(TOY, f"{flags} --output_dir whole", "multi_cpu", "--num_processes 3"))
    finish(start(TOY, f"{flags} --at write:15", "multi_cpu", "--num_processes 3"), succeeds=False)
    assert "Resuming from step 10" in finish(start(TOY, flags, "multi_cpu", "--num_processes 3"))
    runs.assert_identical("whole", "run")
    assert (runs.metrics("run")["valid"]["examples"], runs.metrics("run")["valid"]["in_order"]) == (2, 1)


def test_only_the_event_loops_of_gloo_become_batch_threads():
    launcher = start(TOY, ENDLESS, "multi_cpu")
    next(line for line in launcher.stdout if line.startswith("step 2/"))
    threads = [thread.id for worker in psutil.Process(launcher.pid).children() for thread in worker.threads()]
    seen = {(Path(f"/proc/{id}/comm").read_text().strip(), os.sched_getscheduler(id)) for id in threads}
    Path("run/STOP").touch()
    finish(launcher)
    assert {name for name, policy in seen if policy == os.SCHED_BATCH} == {"gloo_tcp_loop"}
    assert ("gloo_tcp_loop", os.SCHED_OTHER) not in seen


def test_an_error_on_one_rank_ends_all():
    output = finish(start(TOY, f"{ENDLESS} --at step:3 --do error", "multi_cpu"), succeeds=False)
    assert "error: row 7 is bad" in output
    assert 'toy.py", line' not in output  # the launcher prints a traceback of its own, but no worker does


@pytest.mark.parametrize(("config", "sent"), [("multi_cpu", "SIGKILL"), ("multi_cpu", "SIGTERM"), ("cpu", "SIGUSR1")])
def test_workers_save_and_do_not_outlive_their_launcher(config, sent):
    launcher = start(TOY, f"{ENDLESS} --num_workers 1", config)
    next(line for line in launcher.stdout if line.startswith("step 2/"))
    family = psutil.Process(launcher.pid).children(recursive=True)
    launcher.send_signal(signal.Signals[sent])
    assert "saved but unfinished" in finish(launcher, succeeds=False)
    alive = psutil.wait_procs(family, timeout=5)[1]
    assert not [process for process in alive if process.status() != psutil.STATUS_ZOMBIE]
    assert len(list(Path("run/checkpoints").glob("step-*"))) == 1


def test_a_launch_that_starts_fewer_processes_than_asked_is_refused():
    assert "the launcher started one" in finish(start(TOY, "", "cpu", "--num_processes 2"), succeeds=False)


@pytest.mark.parametrize(
    ("variable", "value", "message"),
    [
        ("ACCELERATE_USE_FSDP", "true", "asks for FSDP"),
        ("ACCELERATE_USE_DEEPSPEED", "true", "asks for DeepSpeed"),
        ("ACCELERATE_GRADIENT_ACCUMULATION_STEPS", "4", "not to the launcher"),
    ],
)
def test_what_the_loop_does_not_support_is_refused_by_name(variable, value, message, monkeypatch, capsys):
    monkeypatch.setenv(variable, value)
    assert message in refusal(toy, "", capsys)


def test_processes_that_did_not_connect_are_refused(monkeypatch, capsys):
    # As on a machine whose accelerator has no back end for several processes.
    monkeypatch.setattr("torch.accelerator.is_available", lambda: True)
    monkeypatch.delenv("ACCELERATE_USE_CPU")
    monkeypatch.setenv("WORLD_SIZE", "2")
    assert "did not connect" in refusal(toy, "", capsys)


def test_the_slurm_script_saves_and_requeues_itself(tmp_path):
    """Against stand-ins for srun and scontrol."""
    stand_ins = {
        "srun": 'shift; SLURM_NODEID=1 "$@" & SLURM_NODEID=0 "$@"; wait $!',
        "scontrol": 'if [ "$1" = show ]; then echo 127.0.0.1; else echo "$@" > requeued; fi',
    }
    for name, body in stand_ins.items():
        (tmp_path / name).write_text(f"#!/usr/bin/env bash\n{body}\n")
        (tmp_path / name).chmod(0o755)
    job = subprocess.Popen(
        ["bash", ROOT / "accelerate_configs/slurm.sh", "run", TOY, *ENDLESS.split()],
        env=os.environ
        | {"SLURM_JOB_NODELIST": "a,b", "SLURM_NNODES": "2", "SLURM_JOB_ID": "7", "MAIN_PORT": str(free_port())}
        | {"LAUNCH_CONFIG": str(ROOT / "accelerate_configs/multi_node.yaml")}
        | {"PATH": f"{tmp_path}:{Path(sys.executable).parent}:{os.environ['PATH']}"},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    next(line for line in job.stdout if line.startswith("step 2/"))
    job.send_signal(signal.SIGUSR1)
    assert "Stopped by the stop file" in finish(job)
    assert Path("requeued").read_text() == "requeue 7\n"
