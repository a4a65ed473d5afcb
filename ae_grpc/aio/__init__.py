"""What the `ae` commands do, for asyncio. `ae_grpc` has each under the same name, blocking.

An experiment or a program is named by its nickname, ID or full name. Where it may be left out, the
newest experiment is meant.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
