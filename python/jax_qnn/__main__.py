import sys

from jax_qnn._cli import main

sys.exit(main())
