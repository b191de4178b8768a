"""`sennit topo` on described machines, on bad files, and on this host."""

import json
import shutil
import sys

import machines
import pytest
from machines import EFA, ETHERNET, GPU, INFINIBAND, Function, Node, Switch
from sennit_command import BUILD, SENNIT, execute, succeeded

RDMA_ON = {"NCCL_IB_DISABLE": None, "CUDA_VISIBLE_DEVICES": None}
FAKE_PORTS = RDMA_ON | {"LD_LIBRARY_PATH": str(BUILD / "tests/fake-verbs"), "FAKE_VERBS": "roce"}
BESIDE_THE_GPUS = [f"mlx5_{number}:1" for number in (2, 3, 0, 1, 6, 7, 4, 5)]


@pytest.fixture
def topo(tmp_path):
    def run(description, *words, **variables):
        file = tmp_path / "a machine.xml"
        file.write_bytes(description.encode() if isinstance(description, str) else description)
        return execute([SENNIT, "topo", file, *words], RDMA_ON | variables)

    return run


@pytest.fixture
def report(topo):
    return lambda *words, **variables: json.loads(succeeded(topo(*words, "--json", **variables)).stdout)


def rails(layout, key="port"):
    return [[rail[key] for rail in rank["rails"]] for rank in layout["ranks"]]


@pytest.mark.skipif(not shutil.which("lstopo-no-graphics"), reason="needs hwloc's lstopo")
@pytest.mark.parametrize("machine", [machines.eight_gpus, machines.two_sockets, machines.flat_vm])
def test_a_description_means_the_same_once_lstopo_has_rewritten_it(report, tmp_path, machine):
    (tmp_path / "in.xml").write_text(machine())
    rewritten = succeeded(execute(["lstopo-no-graphics", "-i", tmp_path / "in.xml", "--of", "xml"]))
    assert rewritten.stderr == ""
    assert report(rewritten.stdout) == report(machine())


def test_each_of_eight_gpus_gets_the_nic_on_its_switch(report):
    layout = report(machines.eight_gpus())
    assert rails(layout) == [[port] for port in BESIDE_THE_GPUS]
    assert rails(layout, "distance") == [["PIX"]] * 8
    assert [spare["distance"] for spare in layout["ranks"][5]["spares"]] == ["PXB", "PHB", "PHB", *["SYS"] * 4]
    distances = layout["gpus"][0]["distances"]
    assert [distances[name] for name in [*BESIDE_THE_GPUS[:5], "eth0"]] == ["PIX", "PXB", "PHB", "PHB", "SYS", "PHB"]


@pytest.mark.parametrize("ranks", [1, 2, 3, 4, 16, 1024])
def test_any_count_of_ranks_loads_the_fast_ports_evenly(report, ranks):
    layout = report(machines.eight_gpus(), f"--ranks={ranks}")
    used = [port for own in rails(layout) for port in own]
    assert sorted(used) == sorted(BESIDE_THE_GPUS * max(ranks // 8, 1))
    assert [own[0] for own in rails(layout, "distance")] == ["PIX"] * ranks


def test_ranks_follow_the_visible_gpus_but_nccls_devices_do_not(report):
    layout = report(machines.eight_gpus(), CUDA_VISIBLE_DEVICES="7,0")
    assert [rank["gpu"] for rank in layout["ranks"]] == [7, 0]
    assert [sorted(own) for own in rails(layout)] == [sorted(BESIDE_THE_GPUS[4:]), sorted(BESIDE_THE_GPUS[:4])]
    assert layout["nccl"] == report(machines.eight_gpus())["nccl"]


def test_with_gpu_direct_nccl_is_told_of_each_port(report):
    layout = report(machines.eight_gpus(), NCCL_IB_HCA="^mlx5_8")
    devices = layout["nccl"]["devices"]
    assert (layout["nccl"]["gpu_direct"], layout["nccl"]["collnet"]) == (True, False)
    assert [device["rails"] for device in devices] == [[port] for port in BESIDE_THE_GPUS]
    assert [device["pci_path"][-12:] for device in devices] == [port["bus_id"] for port in layout["rdma_ports"]]
    assert len({device["guid"] for device in devices}) == 8
    assert all(device["memory"] == ["host", "CUDA"] for device in devices)
    assert any("GPUDirect is assumed" in note for note in layout["notes"])


def test_nccl_conf_applies_after_the_environment(report, tmp_path):
    (tmp_path / "nccl.conf").write_text("NCCL_IB_HCA==mlx5_2\n")
    conf = {"NCCL_CONF_FILE": str(tmp_path / "nccl.conf")}
    assert rails(report(machines.eight_gpus(), **conf)) == [["mlx5_2:1"]] * 8
    assert rails(report(machines.eight_gpus(), **conf, NCCL_IB_HCA="=mlx5_3")) == [["mlx5_3:1"]] * 8


def test_with_collnet_nccls_devices_divide_the_ports(report):
    nccl = report(machines.eight_gpus(), NCCL_IB_HCA="^mlx5_8", SENNIT_COLLNET="on", SENNIT_NCCL_DEVICES="2")["nccl"]
    assert (nccl["gpu_direct"], nccl["collnet"]) == (False, True)
    assert [device["rails"] for device in nccl["devices"]] == [BESIDE_THE_GPUS[:4], BESIDE_THE_GPUS[4:]]
    assert [device["memory"] for device in nccl["devices"]] == [["host"]] * 2


def test_two_sockets_share_their_one_active_port(report):
    layout = report(machines.two_sockets(), "--ranks=4")
    assert [rank["numa_nodes"] for rank in layout["ranks"]] == [[0], [0], [1], [1]]
    assert rails(layout) == [["mlx5_0:1"]] * 4
    assert rails(layout, "distance") == [["SYS"], ["SYS"], ["PHB"], ["PHB"]]
    assert [(port["link"], port["numa_node"]) for port in layout["rdma_ports"]] == [("RoCE", 1)]
    assert not layout["nccl"]["gpu_direct"]


def test_a_flat_bus_is_split_evenly(report):
    layout = report(machines.flat_vm())
    assert rails(layout) == [["mlx5_0:1"], ["mlx5_0:1"], ["mlx5_1:1"], ["mlx5_1:1"]]
    assert {distance for gpu in layout["gpus"] for distance in gpu["distances"].values()} == {"PHB"}
    assert [(port["numa_node"], port["speed_mbps"]) for port in layout["rdma_ports"]] == [(None, None)] * 2


def test_a_port_in_the_same_package_beats_one_in_another(report):
    first, second = (Node([Function(INFINIBAND, rdma=name)]) for name in ("first", "second"))
    description = machines.describe([[Node([Function(GPU)]), first], [Node([Function(GPU)]), second]])
    layout = report(description, CUDA_VISIBLE_DEVICES="1,0")
    assert (rails(layout), rails(layout, "distance")) == ([["second:1"], ["first:1"]], [["SYS"], ["SYS"]])


@pytest.mark.parametrize(
    ("card", "variables", "reason"),
    [
        (ETHERNET, {"NCCL_IB_DISABLE": "1"}, "NCCL_IB_DISABLE is set"),
        (ETHERNET, {"SENNIT_TRANSPORT": "tcp"}, "SENNIT_TRANSPORT is tcp"),
        (ETHERNET, {"NCCL_IB_HCA": "mlx4"}, "NCCL_IB_HCA='mlx4' selects no port"),
        (EFA, {}, "no active InfiniBand or RoCE port"),
    ],
)
def test_it_says_why_rdma_is_not_used(report, card, variables, reason):
    layout = report(machines.describe([[Node([Function(card, interface="eth0", rdma="rdma0")])]]), **variables)
    assert (rails(layout), layout["rdma_ports"]) == ([[]], [])
    assert reason in layout["notes"][-1]
    assert layout["nccl"]["devices"][0]["pci_path"].endswith(layout["interfaces"][0]["bus_id"])


def test_the_drawing(topo):
    pair = Switch([Function(GPU), Function(INFINIBAND, rdma="mlx5_0")])
    description = machines.describe([[Node([pair])], [Node([Function(GPU)])]])
    lines = succeeded(topo(description)).stdout.splitlines()
    assert lines[1:10] == [
        "├─ package 0",
        "│  └─ NUMA node 0",
        "│     └─ switch 0000:02:00.0",
        "│        ├─ GPU 0 at 0000:04:00.0: rank 0",
        "│        └─ NIC at 0000:06:00.0",
        "│           └─ mlx5_0:1, InfiniBand, 504 Gbit/s: ranks 0, 1",
        "└─ package 1",
        "   └─ NUMA node 1",
        "      └─ GPU 1 at 0000:0c:00.0: rank 1",
    ]
    rows = [" ".join(line.split()) for line in lines]
    assert {"GPU 0 PIX", "GPU 1 SYS", "1 GPU 1 mlx5_0:1 (SYS) -"} <= set(rows)
    assert "sennit0 0000:06:00.0 0xb83fd20300000600 1 504 Gbit/s host,CUDA mlx5_0:1" in rows


@pytest.mark.parametrize("rewrite", [lambda xml: "\ufeff" + xml, lambda xml: xml.replace("\n", "\r\n"), "\n{}".format])
def test_a_file_saved_by_another_editor_means_the_same(report, rewrite):
    assert report(rewrite(machines.two_sockets())) == report(machines.two_sockets())


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        pytest.param("", "it is empty", id="empty"),
        pytest.param(machines.two_sockets()[:900], "ends before </topology>", id="truncated"),
        pytest.param(machines.two_sockets().encode("utf-16"), "UTF-16", id="utf-16"),
        pytest.param(b"\x89PNG\r\n\x1a\n\0\0", "not hwloc's XML", id="picture"),
        pytest.param('<system version="1"><cpu numaid="0"/></system>', "NCCL's topology file", id="nccl"),
        pytest.param(machines.two_sockets().replace("</object>", "", 1), "hwloc", id="unbalanced"),
        pytest.param(machines.two_sockets().replace("complete_nodeset", "x"), "hwloc", id="without-sets"),
    ],
)
def test_a_bad_file_is_refused_with_cause_and_cure(topo, content, cause):
    done = topo(content)
    assert (done.returncode, done.stdout) == (125, "")
    assert all(words in done.stderr for words in ("a machine.xml", cause, "lstopo --of xml"))


@pytest.mark.parametrize(
    ("words", "status", "complaint"),
    [
        (["absent.xml"], 125, "'absent.xml': No such file"),
        (["/"], 125, "Is a directory"),
        (["/dev/zero"], 125, "larger than"),
        (["a.xml", "b.xml"], 2, "b.xml"),
        (["--ranks=0"], 2, "--ranks"),
        (["--ranks", "many"], 2, "--ranks"),
    ],
)
def test_bad_usage_prints_no_report(words, status, complaint):
    done = execute([SENNIT, "topo", *words])
    assert (done.returncode, done.stdout) == (status, "")
    assert complaint in done.stderr


def test_names_in_a_file_cannot_drive_the_terminal(topo, report):
    description = machines.two_sockets().replace("mlx5_0", "a&#10;b&#9;{}\x7f").replace("ens1", "c&#13;d")
    drawing = succeeded(topo(description)).stdout
    assert r"a\x0ab\x09{}" in drawing
    assert not set(drawing) & set("\t\r\x7f")
    assert rails(report(description)) == [["a\nb\t{}\x7f:1"]]


def test_this_host_is_described():
    layout = json.loads(succeeded(execute([SENNIT, "topo", "--json"], {"NCCL_SOCKET_IFNAME": "=lo"})).stdout)
    assert [interface["name"] for interface in layout["interfaces"]] == ["lo"]
    assert layout["numa_nodes"]
    assert "lo, TCP" in succeeded(execute([SENNIT, "topo"], {"NCCL_SOCKET_IFNAME": "=lo"})).stdout


def test_the_c_api_takes_the_rails_that_are_drawn():
    layout = json.loads(succeeded(execute([SENNIT, "topo", "--ranks=2", "--json"], FAKE_PORTS)).stdout)
    assert rails(layout) == [["fake0:1"], ["fake1:1"]]
    start = "import ctypes as c, sys; sys.exit(c.CDLL(sys.argv[1]).sennit_init(0, 1, None, c.byref(c.c_void_p())))"
    for rank, (port,) in enumerate(rails(layout)):
        place = {"RANK": str(rank), "LOCAL_RANK": str(rank), "LOCAL_WORLD_SIZE": "2", "SENNIT_LOG": "info"}
        done = succeeded(execute([sys.executable, "-c", start, BUILD / "lib/libsennit.so"], FAKE_PORTS | place))
        assert f"local rank {rank} of 2 takes the RDMA ports {port} (PHB)\n" in done.stderr


def test_a_bad_rdma_setting_is_only_a_warning():
    done = succeeded(execute([SENNIT, "topo"], {"NCCL_IB_TC": "high", "NCCL_IB_RETRY_CNT": "13"}))
    assert done.stderr.count("\n") == 1
    assert "warning: NCCL_IB_TC='high' is not valid and is ignored; use 0 to 255" in done.stderr
