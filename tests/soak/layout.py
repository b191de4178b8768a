"""The soak's private cluster. Ranks of one host share memory, and the hosts are joined by two TCP rails."""

HOSTS, RANKS_PER_HOST, NICS = 3, 2, 2
RANKS = HOSTS * RANKS_PER_HOST
# Slow enough that the ranks mostly wait, so faults strike in mid-transfer and the CPUs are left alone.
RATE = "100mbit"
# Each rank of a host listens on one of these.
PORTS = range(31000, 31000 + RANKS_PER_HOST)
