"""`python -m textenv`, which is what `torchrun -m textenv` starts."""

import sys

from textenv.scripts.main import main

sys.exit(main())
