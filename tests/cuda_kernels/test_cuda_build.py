"""What nvcc makes of the kernels, and how the build treats nvcc."""

import re
import struct
from pathlib import Path

import pytest
from cuda_build import BUILD, ROOT, need_image, need_nvcc, run

KERNELS = 95


@pytest.fixture(scope="module", params=[80, 90])
def ptx(request):
    """The instructions of each kernel, by its name."""
    text = (need_image().parent / f"kernels.compute_{request.param}.ptx").read_text()
    entries = dict(entry.split("(", 1) for entry in text.split(".entry ")[1:])
    assert len(entries) == KERNELS
    return entries


def test_every_kernel_has_128_bit_loads_and_stores(ptx):
    for name, code in ptx.items():
        if name != "sennit_FillTable":  # which moves a few addresses out of its parameters
            assert re.search(r"\bld\.global\.v4\.u32\b", code), name
            assert re.search(r"\bst\.global\.v4\.u32\b", code), name


@pytest.mark.parametrize(
    "name", ["sennit_Sum_Float32", "sennit_Avg_Bfloat16", "sennit_Float32_to_Bfloat16", "sennit_CopyMany"]
)
def test_eight_loads_are_in_flight_at_once(ptx, name):
    stretches = re.split(r"\bbra\b|\bst\.global|^\$L\w+:", ptx[name], flags=re.MULTILINE)
    assert max(stretch.count("ld.global.v4.u32") for stretch in stretches) >= 8


def test_float_arithmetic_is_exact(ptx):
    """With a rounding mode spelled out, ptxas may not fuse a product and a sum either."""
    instructions = {word for code in ptx.values() for word in re.findall(r"\b[a-z]+(?:\.\w+)+", code)}
    assert not [word for word in instructions if re.search(r"\.(ftz|approx|full|local)\b", word)]
    arithmetic = {word for word in instructions if re.fullmatch(r"(add|sub|mul|div|rcp|mad|fma)\..*f(32|64)", word)}
    assert {"add.rn.f32", "mul.rn.f32", "div.rn.f32", "add.rn.f64", "div.rn.f64"} <= arithmetic
    assert not [word for word in arithmetic if not re.fullmatch(r"(add|sub|mul|div|rcp)\.rn\.f\d\d", word)]


def generations_in(fatbin):
    """A fatbin is a header and a row of entries, each with its kind, sizes and generation."""
    magic, _, at, size = struct.unpack_from("<IHHQ", fatbin)
    assert (magic, at + size) == (0xBA55ED50, len(fatbin))
    found = set()
    while at < len(fatbin):
        kind, _, header, payload, generation = struct.unpack_from("<HHIQ12xI", fatbin, at)
        found.add(f"{'ptx' if kind == 1 else 'sm'}_{generation}")
        at += header + payload
    return found


def test_the_library_holds_code_for_each_generation():
    fatbin = need_image().read_bytes()
    newest = {"sm_100"} if "sm_100" in run(need_nvcc(), "--list-gpu-code").stdout else set()
    assert generations_in(fatbin) == {"sm_80", "sm_90", "ptx_90"} | newest
    assert len(fatbin) < 4 << 20
    assert fatbin in (BUILD / "lib/libnccl-net-sennit.so").read_bytes()


def test_the_library_needs_no_part_of_cuda():
    needed = re.findall(r"NEEDED.*\[(.*)\]", run("readelf", "-d", BUILD / "lib/libnccl-net-sennit.so").stdout)
    assert needed
    assert not [name for name in needed if "cuda" in name]


def compile_kernel(folder, body, nvcc):
    source = folder / "kernel.cu"
    source.write_text(f"__global__ __launch_bounds__(1024, 2) void kernel(volatile int* p) {{ {body} }}")
    return run("tools/compile-cuda", nvcc, source, folder / "kernel.fatbin")


@pytest.mark.parametrize(
    ("body", "complaint"),
    [
        (
            "".join(f"int v{i} = p[{i}];" for i in range(64)) + "".join(f"p[{63 - i}] = v{i};" for i in range(64)),
            "Registers are spilled",
        ),
        ("int a[99]; for (int i = 0; i < 99; ++i) a[i] = p[i]; p[0] = a[p[1]];", "Local memory used"),
    ],
    ids=["spill", "local array"],
)
def test_the_build_refuses_a_kernel_that_leaves_its_registers(tmp_path, body, complaint):
    done = compile_kernel(tmp_path, body, need_nvcc())
    assert done.returncode != 0
    assert complaint in done.stderr
    assert not (tmp_path / "kernel.fatbin").exists()


def script(path, body):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)
    return path


def test_an_nvcc_without_sm_100_leaves_it_to_the_ptx(tmp_path):
    older = script(tmp_path / "nvcc", f'[ "$1" = --list-gpu-code ] && echo sm_80 sm_90 || exec {need_nvcc()} "$@"')
    done = compile_kernel(tmp_path, "p[0] = 1;", older)
    assert done.returncode == 0, done.stderr
    assert "too old for sm_100" in done.stdout
    assert generations_in((tmp_path / "kernel.fatbin").read_bytes()) == {"sm_80", "sm_90", "ptx_90"}


def test_an_nvcc_without_cpp20_is_passed_over(tmp_path):
    script(tmp_path / "bin/nvcc", "echo release 11.8, V11.8.89")
    machine = {"PATH": f"{tmp_path}/bin:/usr/bin:/bin", "CUDA_HOME": str(tmp_path)}
    assert run("tools/find-nvcc", tmp_path, **machine).stdout == ""
    wheel = script(tmp_path / "venv/lib/python3.11/site-packages/nvidia/cu13/bin/nvcc", "echo release 13.0, V13.0.88")
    assert run("tools/find-nvcc", tmp_path, **machine).stdout == f"{wheel}\n"


def test_make_builds_without_nvcc_and_embeds_kernels_once_there_are_some(tmp_path):
    embedded = tmp_path / "obj/kernels/cuda/image.o"
    fatbin = tmp_path / "some.fatbin"
    fatbin.write_bytes(b"these are kernels")
    for image, expected in [("", False), (fatbin, True), ("", False)]:
        make = ["make", f"BUILD={tmp_path}", "NVCC=", f"CUDA_IMAGE={image}"]
        done = run(*make, embedded)
        assert done.returncode == 0, done.stderr
        assert (b"these are kernels" in embedded.read_bytes()) == expected
        assert ("Built without CUDA kernels" in run(*make, "--dry-run", "all").stdout) != expected


def test_the_declarations_match_cuda_h(tmp_path):
    header = (ROOT / "kernels/cuda/abi.h").read_text()
    constants = re.findall(r"^inline constexpr \w+ (k\w+) = .*; +// (CU\w+)$", header, flags=re.MULTILINE)
    assert len(constants) == header.count("inline constexpr")
    source = tmp_path / "abi.cc"
    checks = [f"static_assert(long{{sennit::cuda::{ours}}} == long{{{theirs}}});" for ours, theirs in constants]
    source.write_text("\n".join(['#include "tests/cuda_kernels/same_as_cuda.h"', *checks]))
    done = run(need_nvcc(), "-std=c++20", "-I.", "-c", source, "-o", tmp_path / "abi.o")
    assert done.returncode == 0, done.stderr


def test_element_rules_match_cudas_conversions(tmp_path):
    """Device code relies on this where it uses the conversion instructions."""
    nvcc = need_nvcc()
    wheel_libraries = f"-L{Path(nvcc).parent}/../lib"
    program = tmp_path / "conversions"
    done = run(
        nvcc, "-std=c++20", "-O1", "-I.", wheel_libraries, "tests/cuda_kernels/cuda_conversions.cu", "-o", program
    )
    assert done.returncode == 0, done.stderr
    done = run(program)
    assert done.returncode == 0, done.stdout
