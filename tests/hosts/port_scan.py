"""port_scan.py FILE HOST,... PORT...: until FILE exists, opens connections to the rig's hosts and resets them.

Every third one stays open for a while instead, in silence. Each place that answered gets a file named HOST:PORT.
"""

import collections
import itertools
import socket
import struct
import sys
import time
from pathlib import Path

end, hosts, *ports = sys.argv[1:]
silent = collections.deque(maxlen=32)
for round_ in itertools.count():
    if Path(end).exists():
        break
    for host, port in itertools.product(hosts.split(","), ports):
        try:
            connection = socket.create_connection((host, int(port)), timeout=1)
        except OSError:
            continue
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        silent.append(connection) if round_ % 3 == 0 else connection.close()
        Path(f"{host}:{port}").touch()
    time.sleep(0.005)
