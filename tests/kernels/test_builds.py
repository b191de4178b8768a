"""The kernels on processors other than this one: Arm and older x86 under QEMU."""

import os
import platform
import re
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / os.environ.get("BUILD", "build")
FULL = "TEST_FULL" in os.environ
ARM_COMPILER = "aarch64-linux-gnu-g++"
CHECK_SOURCES = ["checks", "reference", "trial"]
SAMPLED_CHECKS = ["KnownAnswers", "EveryShortLength", "EverySmallFloat", "EveryTie", "Copying", "CallersFloatMode"]
SAMPLED_CHECKS += ["NarrowingAndWidening", "NarrowedSums"]
# Emulation is too slow for the full counts, so TEST_FULL only selects more checks.
ENVIRONMENT = {name: value for name, value in os.environ.items() if name not in ("TEST_FULL", "MAKEFLAGS", "MAKELEVEL")}


def run(*command):
    done = subprocess.run(command, cwd=ROOT, env=ENVIRONMENT, capture_output=True, text=True, timeout=280)
    assert done.returncode == 0, f"{command}\n{done.stdout}{done.stderr}"
    return done.stdout


def need(program, package):
    if shutil.which(program) is None:
        pytest.skip(f"{program} is not installed ({package})")


def build_checks(compiler, build, program):
    sources = [f"kernels/{source.stem}" for source in (ROOT / "kernels").glob("*.cc")]
    sources += [f"tests/kernels/{name}" for name in CHECK_SOURCES]
    objects = [f"{build}/obj/{source}.o" for source in sources]
    run("make", f"BUILD={build}", f"CXX={compiler}", *objects)
    main = ["-std=c++20", "-I.", "-DSENNIT_STANDALONE_CHECKS", "tests/kernels/standalone.cc"]
    run(compiler, *main, *objects, "-static", "-o", program)
    return program


@pytest.fixture(scope="module")
def arm_checks(tmp_path_factory):
    need(ARM_COMPILER, "Debian's g++-aarch64-linux-gnu")
    return build_checks(ARM_COMPILER, BUILD / "aarch64", tmp_path_factory.mktemp("arm") / "checks")


@pytest.fixture(scope="module")
def x86_checks(tmp_path_factory):
    if platform.machine() != "x86_64":
        pytest.skip("this is not an x86 machine")
    build = os.environ.get("BUILD", "build")  # spelled as make knows it, or the dependency files would not match
    return build_checks(os.environ.get("CXX", "g++"), build, tmp_path_factory.mktemp("x86") / "checks")


@pytest.fixture(scope="module")
def arm_loops(arm_checks):
    """The machine code of each kernel's main loops, by the function's name."""
    listing = run("aarch64-linux-gnu-objdump", "-dC", "--no-show-raw-insn", BUILD / "aarch64/obj/kernels/portable.o")
    functions = dict(block.split("\n", 1) for block in listing.strip().split("\n\n") if "\n" in block)
    return {name: code for name, code in functions.items() if "::long_range(" in name or "::tiled(" in name}


@pytest.mark.parametrize(
    ("layout", "instructions"),
    [
        (r"NativeLayout<[^,]*, float>", [r"fadd\sv\d+\.4s"]),
        (r"NativeLayout<[^,]*, double>", [r"fadd\sv\d+\.2d"]),
        (r"HardwareHalfLayout", [r"fadd\sv\d+\.4s", r"fcvtl2\sv\d+\.4s", r"fcvtn2\sv\d+\.8h"]),
        (r"Bfloat16", [r"fadd\sv\d+\.4s", r"shl\sv\d+\.4s"]),
        (r"ShortFloat<4", [r"fadd\sv\d+\.4s"]),
        (r"ShortFloat<5", [r"fadd\sv\d+\.4s"]),
        (r"IntegerAccumulator<[^,]*, unsigned char", [r"\sadd\sv\d+\.16b"]),
        (r"IntegerAccumulator<[^,]*, unsigned int", [r"\sadd\sv\d+\.4s"]),
        (r"IntegerAccumulator<[^,]*, unsigned long", [r"\sadd\sv\d+\.2d"]),
    ],
)
def test_sums_use_neon(arm_loops, layout, instructions):
    sums = [code for name, code in arm_loops.items() if re.search(layout + r".*ReduceOp\)0>", name)]
    assert len(sums) == 2
    for code in sums:
        for instruction in instructions:
            assert re.search(instruction, code)


def test_no_arm_loop_does_scalar_float_arithmetic(arm_loops):
    assert arm_loops
    assert not [name for name, code in arm_loops.items() if re.search(r"\sf(add|sub|mul|div|cmpe?|cvt)\s[hsd]\d", code)]


def test_arm_matches_the_reference(arm_checks):
    need("qemu-aarch64", "Debian's qemu-user")
    passed = run("qemu-aarch64", "-cpu", "cortex-a53", arm_checks, *([] if FULL else SAMPLED_CHECKS)).splitlines()
    assert {f"portable {check}" for check in SAMPLED_CHECKS} <= set(passed)


@pytest.mark.parametrize(
    ("processor", "path"),
    [("qemu64", "portable"), ("Haswell", "avx2"), ("Haswell,-f16c", "portable"), ("Haswell,-xsave", "portable")],
)
def test_older_x86_gets_a_path_that_it_can_run(x86_checks, processor, path):
    need("qemu-x86_64", "Debian's qemu-user")
    assert run("qemu-x86_64", "-cpu", processor, x86_checks, "KnownAnswers") == f"{path} KnownAnswers\n"


@pytest.mark.usefixtures("x86_checks")
@pytest.mark.parametrize("path", ["avx2", "avx512"])
def test_wide_code_is_private_to_its_file(path):
    """The linker could give a shared function, compiled for AVX-512, to callers on any processor."""
    symbols = run("nm", "--defined-only", "--extern-only", "-C", BUILD / f"obj/kernels/{path}.o").splitlines()
    assert [line.split(maxsplit=2)[2] for line in symbols] == [f"sennit::kernels::k{path.title()}Path"]
