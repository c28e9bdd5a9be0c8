"""Prints how often each name among the arguments has visited."""

import sys
from urllib.parse import quote

from visits import redis

for name in sys.argv[1:]:
    count = redis("INCRBY", f"visits:/{quote(name)}", "0")
    print(f"{name}: {count.decode()}")
