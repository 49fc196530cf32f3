"""The torch.distributed backend "ferry".

PyTorch loads it by itself. Import it only where TORCH_DEVICE_BACKEND_AUTOLOAD is 0.
"""

import _ferry_autoload

from ._group import Options, ProcessGroupFerry

__all__ = ["Options", "ProcessGroupFerry"]

_ferry_autoload.register()
