"""lm-evaluation-harness on a source, with its own transformers backend."""

import os
import sys


def answer(harness, folder, source, tasks):
    sys.path.append(harness)
    os.chdir(folder)
    os.environ["HF_DATASETS_CACHE"] = "by-hand"
    import lm_eval
    from lm_eval.tasks import TaskManager

    settings = {"pretrained": source, "dtype": "float32", "max_length": 4096}
    manager = TaskManager(include_defaults=False)
    results = lm_eval.simple_evaluate("hf", settings, tasks, device="cpu", task_manager=manager, bootstrap_iters=0)
    return results["results"]
