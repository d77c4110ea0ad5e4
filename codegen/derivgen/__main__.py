import sys

from derivgen.cli.main import main

sys.exit(main())
