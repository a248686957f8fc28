import sys

from oarlock._command import main

sys.exit(main())
