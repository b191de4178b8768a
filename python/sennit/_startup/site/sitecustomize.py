"""`sennit run` puts this folder first on PYTHONPATH, so every Python that the job starts runs this file.

It must stay quick, silent, and valid in Python 2.
"""

import os
import sys

_folder = os.path.dirname(os.path.abspath(__file__))
try:
    if sys.hexversion >= 0x03070000:
        __import__("_sennit_finder").install()
        del sys.modules["_sennit_finder"]
finally:
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != _folder]

# The sitecustomize that this one hides takes its place. If there is none, Python ignores the ImportError, as always.
_this_module = sys.modules.pop("sitecustomize")  # Python 2 would clear a module that nothing refers to
__import__("sitecustomize")
