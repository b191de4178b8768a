"""Its presence makes pytest put this folder on sys.path, so that tests here and below can `import ranks`."""

import os

os.environ.setdefault("OMP_NUM_THREADS", "1")  # ranks share the cores, and results must not depend on their count
