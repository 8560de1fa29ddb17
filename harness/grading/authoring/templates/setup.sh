#!/usr/bin/env bash
# Gradescope runs this once, as root, to build the image. Its own python3 is too old and must stay.
set -euo pipefail
cd "$(dirname "$0")"

apt-get update
apt-get install -y libseccomp2 python3-pip
python3 -m pip install --target /opt/uv uv
# Not under /root, which students' code cannot enter.
export UV_PYTHON_INSTALL_DIR=/opt/python
/opt/uv/bin/uv venv --python @PYTHON@ /opt/gnncheck
/opt/uv/bin/uv pip install --python /opt/gnncheck/bin/python --torch-backend cpu \
    --compile-bytecode --no-cache -r requirements.txt
/opt/gnncheck/bin/python -m compileall -q gnncheck
