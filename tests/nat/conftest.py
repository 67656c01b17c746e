import os

from tests.nat.support import QUIET

os.environ.update(QUIET)  # NAT reads this when it is first imported.
