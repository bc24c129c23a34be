import json
import sys
from pathlib import Path

import stand_in
import stand_in_server

if sys.argv[1] == "serve":
    stand_in_server.serve()
stated = json.loads(Path(sys.argv[2]).read_text())
config = stated.pop("model_config") | stated
assert config["model_type"] != "mistral" or config["attention_sink_size"] >= 0
Path(sys.argv[sys.argv.index("--output") + 1]).write_text(stand_in.report(arguments=sys.argv[1:]))
