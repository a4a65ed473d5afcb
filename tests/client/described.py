"""The description of each of the clients' calls, by name."""

import inspect

from ae_grpc.client.calls import admin, google, reading, steering, working

DESCRIBED = {
    name: function
    for module in (admin, google, reading, steering, working)
    for name, function in inspect.getmembers(module, inspect.isfunction)
    if function.__module__ == module.__name__ and not name.startswith("_")
}
