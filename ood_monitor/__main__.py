"""The entry point of `python -m ood_monitor`."""

import sys

from ood_monitor.cli import main

sys.exit(main())
