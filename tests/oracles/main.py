"""Answers a request to one of the scripts here, in the file that it came in."""

import gc
import importlib
import json
import sys
from pathlib import Path

# At its default rate, the collector takes a fifth of the time of importing PyTorch.
gc.set_threshold(100_000)
sys.path.insert(0, str(Path(__file__).parent))
script, exchange = sys.argv[1], Path(sys.argv[2])
exchange.write_text(json.dumps(importlib.import_module(script).answer(**json.loads(exchange.read_text()))))
