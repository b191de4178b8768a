"""Scripts for the rig's --setup that make a host harder to reach."""

DECOYS = """
ip link set eth0 down
ip link set eth0 name wire$RANK up
ip link add docker0 up type bridge
ip link add veth0 up type veth peer name veth1
ip link add veth2 up master docker0 type veth peer name veth3
ip link set veth1 up
ip link set veth3 up
ip address add 172.17.0.1/16 dev docker0
ip address add 169.254.7.$((RANK + 1))/16 dev veth0
ip link add eth9 up arp off type veth peer name eth8
ip link set eth8 up
ip address add 10.99.0.$((RANK + 1))/24 dev eth9
"""

IPV6 = "ip address add fd77::$((RANK + 1))/64 dev eth0 nodad"
NO_IPV4 = "ip -4 address flush dev eth0"
NO_IPV6 = "echo 1 >/proc/sys/net/ipv6/conf/all/disable_ipv6"


def hosts_file(*lines: str) -> str:
    return (
        "printf '%s\\n' " + " ".join(f'"{line}"' for line in lines) + " >hosts$RANK; mount --bind hosts$RANK /etc/hosts"
    )


def firewall(verdict: str) -> str:
    return f"""nft -f - <<< 'table inet wall {{
        chain input {{
            type filter hook input priority 0
            tcp flags & (syn | ack) == syn tcp dport != {{ 29500, 31000-31001 }} {verdict}
        }}
    }}'"""
