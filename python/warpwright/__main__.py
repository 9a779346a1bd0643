import sys

from warpwright.cli import main

sys.exit(main())
