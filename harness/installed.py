"""Where libraries are."""

import sys
import sysconfig

#: The folders of libraries, as opposed to the user's own code.
INSTALLED = (
    *(folder for folder in sys.path if folder.endswith(("site-packages", "dist-packages"))),
    sysconfig.get_path("stdlib"),
)
