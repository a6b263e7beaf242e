"""Times fishplate beside its peers. Run `python3 benches/compare --help`."""

import sys

from driver.main import main

sys.exit(main(sys.argv[1:]))
