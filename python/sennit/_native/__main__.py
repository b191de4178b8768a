"""`python -m sennit._native` builds every extension now, so that no job has to."""

import sys

from sennit import _native

try:
    for name in _native.names():
        print(_native.load(name).__file__)
except ImportError as error:
    sys.exit(str(error))
