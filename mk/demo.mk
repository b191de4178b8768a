# make demo: on a fresh machine with no GPU, installs, builds, and runs checked all-reduces through NCCL_NET_PLUGIN.
# NCCL_IB_DISABLE keeps sennit from stepping aside on a host with RDMA.
DEMO_RUN = LD_LIBRARY_PATH=$(BUILD)/lib NCCL_SOCKET_IFNAME=lo NCCL_IB_DISABLE=1 NCCL_NET_PLUGIN=sennit \
  $(BUILD)/bin/all_reduce_perf --ranks 4 -b 8 -e 32M -f 4

.PHONY: demo
demo: deps-build
	@$(MAKE) $(SUBMAKE_FLAGS) all
	@echo
	@echo "Four ranks on this machine load sennit as NCCL does, by NCCL_NET_PLUGIN, and call it in NCCL's pattern on"
	@echo "host memory. Every result is checked: the #wrong columns count bad elements."
	@echo
	@echo "1. Each all-reduce is handed whole to sennit's engine, as with NCCL_COLLNET_ENABLE=1."
	NCCL_COLLNET_ENABLE=1 $(DEMO_RUN) --via collnet
	@echo "2. NCCL's ring, with sennit as its network alone."
	$(DEMO_RUN) --via ring
	@echo "Both runs were correct. For an NCCL job, set:"
	@echo "  export LD_LIBRARY_PATH=$(abspath $(BUILD))/lib:\$$LD_LIBRARY_PATH NCCL_NET_PLUGIN=sennit NCCL_COLLNET_ENABLE=1"
