"""The bundle of `make gpu-test`, moved elsewhere and run on the stand-ins for CUDA and NCCL."""

import importlib.util
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from proof.bundle import MANIFEST, SOURCES, Bundle, digest_of, sources_under
from proof.machine import Gpu, Python
from proof.runner import FAILED, run_steps
from proof.steps import collectives, frameworks
from proof.testbed import Testbed as Bed
from rehearsal import BUILD, BUNDLE, FULL, ROOT, environment, execute, has_ended, run_bundle, write_script

NO_GPU = 77
QUICK = ["--rehearse", "--only", "nccl-net-all-to-all"]


@pytest.fixture
def bundle(tmp_path):
    assert BUNDLE.exists(), "run make gpu-bundle perf-stand-ins fake-cuda first"
    return shutil.copytree(BUNDLE, tmp_path / "moved here", symlinks=True)


@pytest.fixture
def checkout(tmp_path, bundle):
    """As it arrives on a machine that cannot build: with new file times, and with a bundle."""
    folder = tmp_path / "checkout"
    for file in (file for name in SOURCES.split() for file in sources_under(ROOT / name)):
        (folder / file.relative_to(ROOT)).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, folder / file.relative_to(ROOT))
    (folder / "build").mkdir()
    bundle.rename(folder / "build/gpu-bundle")
    record_kernels(folder, "a digest, even after a build without nvcc")
    return folder


def record_kernels(checkout, digest):
    manifest = checkout / "build/gpu-bundle" / MANIFEST
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"kernels": digest}))


def make_gpu_test(checkout, folder, *more, flags=QUICK):
    settings = [f"GPU_REPORT={folder}/gpu-report.txt", f"GPU_TEST_FLAGS={' '.join(flags)}", *more]
    return execute(["make", "-s", "-C", checkout, "gpu-test", *settings], folder, CXX="false", NVCC="", CCACHE="")


@pytest.mark.parametrize(
    ("variables", "words"),
    [({}, "is a stand-in"), ({"FAKE_CUDA": "devices=0"}, "CUDA error"), ({"LD_LIBRARY_PATH": ""}, "")],
)
def test_without_a_gpu_it_says_so_and_leaves_no_old_report(tmp_path, variables, words):
    (tmp_path / "gpu-report.txt").write_text("19 passed, 0 failed, 0 skipped\n")
    run = run_bundle(tmp_path, CUDA_VISIBLE_DEVICES="0" if words else "", **variables)
    assert run.status == NO_GPU and run.last_line.startswith("NOT RUN: there is no GPU") and words in run.last_line, run
    assert "passed" not in run.out + run.report


def test_make_shows_the_status_and_builds_nothing_without_a_gpu(checkout, tmp_path):
    shutil.rmtree(checkout / "build")
    run = make_gpu_test(checkout, tmp_path, flags=[])
    assert run.status != 0 and run.last_line.endswith("Error 77") and "Building" not in run.out, run


def test_a_copied_checkout_uses_its_bundle_until_a_source_differs(checkout, tmp_path):
    run = make_gpu_test(checkout, tmp_path)
    assert run.rehearsed == QUICK[-1:] and "Building" not in run.out and "REHEARSAL" in run.report, run

    with (checkout / "plugin/tuner.cc").open("a") as source:
        source.write("\n")
    run = make_gpu_test(checkout, tmp_path)
    assert run.last_line.endswith("Error 2") and not run.rehearsed, run
    assert "stale: the checkout differs in plugin/tuner.cc. It cannot be built here" in run.report


def test_the_manifest_names_the_kernels_that_were_built_in():
    image = (BUILD / "obj/kernels/cuda/image.name").read_text().strip()
    assert json.loads((BUNDLE / MANIFEST).read_text())["kernels"] == (digest_of(ROOT / image) if image else "none")


def test_a_bundle_with_no_kernels_or_other_ones_is_stale(checkout, tmp_path):
    image = checkout / "kernels.fatbin"
    image.write_text("one")
    record_kernels(checkout, digest_of(image))
    for name in (image.name, "absent.fatbin"):
        run = make_gpu_test(checkout, tmp_path, f"CUDA_IMAGE={name}")
        assert run.rehearsed == QUICK[-1:] and "Building" not in run.out, run

    image.write_text("another")
    run = make_gpu_test(checkout, tmp_path, f"CUDA_IMAGE={image.name}")
    assert run.last_line.endswith("Error 2") and f"stale: its CUDA kernels are not those of {image}" in run.report, run
    record_kernels(checkout, "none")
    run = make_gpu_test(checkout, tmp_path)
    assert run.last_line.endswith("Error 2") and "stale: it has no CUDA kernels" in run.report, run


def test_a_missing_bundle_is_built(checkout, tmp_path):
    (checkout / "build/gpu-bundle").rename(tmp_path / "built")
    make = write_script(tmp_path / "tools/make", f'echo "make $*"; mv {tmp_path}/built {checkout}/build/gpu-bundle')
    command = [sys.executable, checkout / "tests/gpu/run.py", *QUICK]
    run = execute(command, tmp_path, PATH=f"{make.parent}:{os.environ['PATH']}")
    assert "gpu-bundle BUILD=build\n" in run.out and run.rehearsed == QUICK[-1:], run


@pytest.mark.parametrize("damage", ["chmod -x bin/sennit", "rm lib/libsennit.so", "echo >>lib/libsennit-perf.so"])
def test_a_damaged_bundle_is_refused(bundle, tmp_path, damage):
    subprocess.run(damage, shell=True, cwd=bundle, check=True)
    run = run_bundle(tmp_path, *QUICK, bundle=bundle)
    assert run.status == 2 and f"damaged, in {re.split('[ >]', damage)[-1]}" in run.last_line, run


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--only", "kernal"], "no step's name starts with 'kernal'; use kernels-results"),
        (["--python", "absent-python"], "cannot start"),
        (["--report", "/dev/null/report"], "cannot write"),
    ],
)
def test_a_bad_flag_is_named(tmp_path, flags, words):
    run = run_bundle(tmp_path, "--rehearse", *flags)
    assert run.status == 2 and words in run.last_line, run


def test_a_bundle_above_its_limit_is_not_made(tmp_path):
    parts = ["--programs", BUNDLE / "bin/sennit", "--libraries", BUNDLE / "lib/libnccl-net-sennit.so"]
    run = execute([sys.executable, ROOT / "tests/gpu/make_bundle.py", "bundle", "--limit", "1", *parts], tmp_path)
    assert run.status == 1 and "the limit is 1" in run.out, run
    assert list(tmp_path.iterdir()) == []


def test_a_moved_bundle_runs_without_the_checkout_and_the_systems_libraries(bundle, tmp_path):
    """In a mount namespace. The system's folder becomes one of links to all but the libraries that the bundle has."""
    if subprocess.run(["unshare", "-rm", "true"], capture_output=True).returncode != 0:
        pytest.skip("namespaces are not permitted")
    spares = sorted(folder.name for folder in bundle.glob("spare/*"))
    assert {"libhwloc.so.15", "libstdc++.so.6"} <= set(spares)
    system = Path(re.findall(r"/\S+/libc\.so\.6", Path("/proc/self/maps").read_text())[0]).parent
    for name in ("whole", "links", "stand-ins"):
        (tmp_path / name).mkdir()
    for entry in system.iterdir():
        if not entry.name.startswith(tuple(spares)):
            (tmp_path / "links" / entry.name).symlink_to(tmp_path / "whole" / entry.name)
    for library in (BUILD / "tests/fake-cuda/libcuda.so.1", BUILD / "tests/stand-ins/libnccl.so.2"):
        shutil.copy(library, tmp_path / "stand-ins")
    # Unlike NVIDIA's driver, its stand-in needs the C++ library, and before any spare has been chosen.
    own = ["libstdc++.so.6", "libgcc_s.so.1"]
    for name in own:
        shutil.copy(system / name, tmp_path / "stand-ins")

    hide = f'mount --bind {system} whole && mount -t tmpfs none {ROOT} && mount --bind links {system} && exec "$@"'
    steps = ["kernels-results", "kernels-speed", "nccl", "engine", "speed"]
    command = ["unshare", "-rm", "sh", "-c", hide, "sh", os.path.realpath(sys.executable), bundle / "run.py"]
    run = execute([*command, "--rehearse", "--only", *steps], tmp_path, LD_LIBRARY_PATH=tmp_path / "stand-ins")
    assert run.status == NO_GPU and run.last_line == "0 passed, 0 failed, 12 skipped" and len(run.rehearsed) == 11, run
    assert f"Spares:     {', '.join(name for name in spares if name not in own)}\n" in run.report
    assert "without GPUDirect" in run.report and "target 90%" in run.report and "median of" in run.report


def test_a_spare_is_used_only_if_the_hosts_library_is_too_old(bundle, tmp_path):
    assert Bundle(bundle).spares_needed({}) == []
    (tmp_path / "old.map").write_text("GLIBCXX_3.4 { global: *; };")
    compiler = ["cc", "-shared", "-xc", os.devnull, "-Wl,--version-script=old.map", "-o", "libstdc++.so.6"]
    subprocess.run(compiler, cwd=tmp_path, check=True)
    assert Bundle(bundle).spares_needed({"LD_LIBRARY_PATH": str(tmp_path)}) == [bundle / "spare/libstdc++.so.6"]


def test_wrong_data_fail_their_step_alone_and_the_report_has_the_log(tmp_path):
    run = run_bundle(tmp_path, *QUICK, "kernels-speed", STAND_IN_FAULT="wrong", API_TOKEN="unspeakable")
    assert run.status == 1 and run.last_line == "0 passed, 1 failed, 1 skipped", run
    assert "    | # Out of bounds values" in run.report and "alltoall_perf -b 32" in run.report
    assert "unspeakable" not in run.report


def test_a_run_that_is_told_to_end_ends_its_step_and_leaves_a_report(tmp_path):
    ranks = tmp_path / "gpu-test-logs" / QUICK[-1] / "1/output-0.log"
    variables = environment(tmp_path, {"STAND_IN_FAULT": "hang"})
    with subprocess.Popen([sys.executable, BUNDLE / "run.py", *QUICK], cwd=tmp_path, env=variables) as runner:
        while runner.poll() is None and not (ranks.exists() and "Rank  1" in ranks.read_text()):
            time.sleep(0.02)
        runner.terminate()
    assert runner.returncode == 128 + signal.SIGTERM
    assert "NOT FINISHED" in (tmp_path / "gpu-report.txt").read_text()
    first, second = re.findall(r"Pid +(\d+)", ranks.read_text())
    assert has_ended(first) and has_ended(second)


def test_right_data_do_not_pass_if_nccl_did_not_use_sennit(tmp_path):
    bed = Bed(Bundle(BUNDLE), Gpu("", 0, 0, 0, 9, 0), [], environment(tmp_path, {}), tmp_path, rehearsal=False)
    [result] = run_steps(collectives.steps(bed)[:1], tmp_path, bed.environment, time.monotonic() + 200)
    assert result.verdict == FAILED and "NCCL's log lacks 'Using network sennit'" in result.reason


@pytest.mark.parametrize("name", ["tensorflow", "jax", "pytorch-plugin", "pytorch-overlap"])
def test_frameworks_get_sennit_where_other_plugins_are_installed(tmp_path, name):
    for kind in ("net", "tuner"):
        (tmp_path / f"libnccl-{kind}.so").symlink_to(BUILD / "tests/stand-ins/libnccl.so.2")
    script = write_script(tmp_path / "python", "env")
    python = Python(str(script), "3.12", dict.fromkeys(["tensorflow", "jax", "torch"], "2.11"), "")
    variables = environment(tmp_path, {"LD_LIBRARY_PATH": tmp_path, "NCCL_IB_DISABLE": 1})
    bed = Bed(Bundle(BUNDLE), Gpu("", 0, 0, 0, 9, 0), [python], variables, tmp_path, rehearsal=False)
    steps = [step for step in frameworks.steps(bed, frameworks.Extensions(bed)) if step.name == name]
    [result] = run_steps(steps, tmp_path, variables, time.monotonic() + 200)
    seen = result.logs[0].read_text()
    assert {"NCCL_NET_PLUGIN=sennit", "NCCL_TUNER_PLUGIN=sennit", "NCCL_COLLNET_ENABLE=1"} < set(seen.splitlines())
    assert f"LD_LIBRARY_PATH={BUNDLE}/lib:" in seen and "NCCL_COLLNET_ENABLE" not in result.commands[0]
    assert (BUNDLE / "lib/libnccl-tuner-sennit.so").exists()


@pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="PyTorch is absent; run make venv")
def test_pytorch_trains_from_the_bundle_as_plain_ddp_does(bundle, tmp_path):
    (tmp_path / "sennit").symlink_to(BUILD / "lib/extensions")  # as the cache, to save compiling them again
    steps = ["pytorch"] if FULL else ["pytorch-backend-overlap"]
    run = run_bundle(tmp_path, "--rehearse", "--only", *steps, bundle=bundle, XDG_CACHE_HOME=tmp_path)
    assert run.status == NO_GPU and len(run.rehearsed) == (6 if FULL else 2) and "built   pytorch-ext" in run.out, run
    assert "the weights equal plain DDP's" in run.out and "--verify passed" in run.out


def test_the_training_scripts_refuse_wrong_weights():
    torch = pytest.importorskip("torch", reason="PyTorch is absent; run make venv")
    from jobs import regression, train_pytorch

    first, saved = {"weight": torch.full([4], 100.0)}, {"weight": torch.full([4], 101.0)}
    for wrong in (101.01, torch.nan):
        with pytest.raises(SystemExit, match="weight differs"):
            train_pytorch.compare(first, {"weight": torch.full([4], wrong)}, saved)
    with pytest.raises(SystemExit, match="differ from NumPy's"):
        regression.check(torch.zeros([regression.WIDTH] * 2).numpy(), torch.zeros(regression.WIDTH).numpy(), 2)
