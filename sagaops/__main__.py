import sys

from sagaops.cli import main

sys.exit(main())
