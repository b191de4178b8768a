"""Machine descriptions in hwloc's XML, built from their PCI trees."""

import itertools
from dataclasses import dataclass, field

GPU = "0302 [10de:2330] [10de:16c1] a1"
NVSWITCH = "0680 [10de:22a3] [10de:1796] a1"
BMC_DISPLAY = "0300 [1a03:2000] [1a03:2000] 52"
INFINIBAND = "0207 [15b3:1021] [15b3:0041] 00"
ETHERNET = "0200 [15b3:101d] [15b3:0016] 00"
VIRTIO = "0200 [1af4:1041] [1af4:1100] 01"
EFA = "0200 [1d0f:efa1] [1d0f:efa1] 00"
GEN5_X16, GEN3_X4 = 63.015385, 3.938462  # GB/s


@dataclass
class Function:
    kind: str
    link: float = GEN5_X16
    interface: str = ""
    rdma: str = ""
    states: tuple = (4,)  # of its ports; 4 is active


@dataclass
class Switch:
    below: list


@dataclass
class Node:
    slots: list = field(default_factory=list)  # each behind a root port


class Writer:
    def __init__(self):
        self.buses = itertools.count(1)

    def function(self, function, address):
        devices = f'<object type="OSDev" name="{function.interface}" osdev_type="2"/>\n' if function.interface else ""
        if function.rdma:
            facts = {"SysImageGUID": f"b83f:d203:0000:{address[5:7]}{address[8:10]}"}
            for port, state in enumerate(function.states, 1):
                facts |= {f"Port{port}State": state, f"Port{port}LID": "0x1c" if function.kind == INFINIBAND else "0x0"}
            infos = "".join(f'<info name="{name}" value="{value}"/>\n' for name, value in facts.items())
            devices += f'<object type="OSDev" name="{function.rdma}" osdev_type="3">\n{infos}</object>\n'
        attributes = f'pci_busid="{address}" pci_type="{function.kind}" pci_link_speed="{function.link}"'
        return f'<object type="PCIDev" {attributes}>\n{devices}</object>\n'

    def bridge(self, address, fill):
        """`fill` writes what is on the bridge's own bus."""
        first = next(self.buses)
        inside = fill(first)
        last = next(self.buses)
        return (
            f'<object type="Bridge" bridge_type="1-1" depth="1" bridge_pci="0000:[{first:02x}-{last:02x}]" '
            f'pci_busid="{address}" pci_type="0604 [1000:c030] [0000:0000] b0">\n{inside}</object>\n'
        )

    def ports(self, slots, bus):
        return "".join(
            self.bridge(f"0000:{bus:02x}:{number:02x}.0", lambda own, slot=slot: self.slot(slot, own))
            for number, slot in enumerate(slots)
        )

    def slot(self, slot, bus):
        address = f"0000:{bus:02x}:00.0"
        if isinstance(slot, Switch):
            return self.bridge(address, lambda own: self.ports(slot.below, own))
        return self.function(slot, address)

    def host_bridge(self, first, inside):
        buses = f"0000:[{first:02x}-{next(self.buses):02x}]"
        return f'<object type="Bridge" bridge_type="0-1" depth="0" bridge_pci="{buses}">\n{inside}</object>\n'

    def node(self, node, number):
        bus = next(self.buses)
        return (
            f'<object type="Group" {sets([number])}>\n'
            f'<object type="NUMANode" os_index="{number}" {sets([number])}/>\n'
            f'<object type="PU" os_index="{number}" {sets([number])}/>\n'
            f"{self.host_bridge(bus, self.ports(node.slots, bus))}</object>\n"
        )


def sets(numbers):
    """Node n has core n."""
    mask = f"{sum(1 << number for number in numbers):#010x}"
    return f'cpuset="{mask}" complete_cpuset="{mask}" nodeset="{mask}" complete_nodeset="{mask}"'


def describe(packages, flat_bus=()):
    """`packages` holds each package's nodes. What is on the flat bus is equally near to all of them."""
    writer, body, count = Writer(), "", 0
    for index, nodes in enumerate(packages):
        numbers = range(count, count := count + len(nodes))
        inside = "".join(writer.node(node, number) for node, number in zip(nodes, numbers, strict=True))
        body += f'<object type="Package" os_index="{index}" {sets(numbers)}>\n{inside}</object>\n'
    flat = "".join(writer.function(function, f"0000:00:{slot:02x}.0") for slot, function in enumerate(flat_bus, 3))
    return (
        '<?xml version="1.0" encoding="UTF-8"?>\n<!DOCTYPE topology SYSTEM "hwloc2.dtd">\n<topology version="2.0">\n'
        f'<object type="Machine" os_index="0" {sets(range(count))}>\n{body}{writer.host_bridge(0, flat)}</object>\n'
        "</topology>\n"
    )


def eight_gpus():
    """Each GPU shares a switch with a NIC, and two such switches share another. The NICs' names are out of PCI order,
    and the first socket also has a slow RoCE port for management."""

    def pair(*numbers):
        return Switch([Switch([Function(GPU), Function(INFINIBAND, rdma=f"mlx5_{number}")]) for number in numbers])

    management = Function(ETHERNET, GEN3_X4, "eth0", "mlx5_8")
    first = Node([Function(BMC_DISPLAY), Function(NVSWITCH), management, pair(2, 3), pair(0, 1)])
    return describe([[first], [Node([pair(6, 7), pair(4, 5)])]])


def two_sockets():
    """No GPU, and one NIC on the second socket. Its second port is down."""
    return describe([[Node()], [Node([Function(ETHERNET, 31.507692, "ens1", "mlx5_0", (4, 1))])]])


def flat_vm():
    """Four GPUs, two virtual functions and a virtio NIC on one bus, with no link speeds."""
    cards = [Function(INFINIBAND, 0, rdma=f"mlx5_{number}") for number in range(2)]
    return describe([[Node()], [Node()]], [Function(VIRTIO, 0, "eth0"), *[Function(GPU, 0)] * 4, *cards])
