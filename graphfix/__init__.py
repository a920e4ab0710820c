"""graphfix: compiler passes that put ONNX vision models on small NPUs.

`__init__.pyi` lists the public names. Each is imported on first use, so that start-up stays quick.
"""

import os

import lazy_loader

# onnxruntime writes a device id and queues an event for Microsoft as it is imported, so no later call can stop it.
# Child processes inherit this.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
