"""The package's exceptions."""


class Error(Exception):
    """The base of all of them."""


class Timeout(Error, TimeoutError):
    """The time ran out. A request may still be carried out."""


class NoResponders(Error):
    """Nobody subscribes to the request's URI, so it went nowhere."""


class Denied(Error):
    """The broker turned a request or a subscription down."""


class Disconnected(Error, ConnectionError):
    """There is no broker. A message was not sent, and a request may have been carried out."""


class Closed(Error):
    """The bus or the subscription has ended."""


class Forked(Error):
    """The bus was connected in another process. Connect again in this one."""


class Invalid(Error, ValueError):
    """A message cannot be sent as it is, or a body is not what it was read as."""


# So that a traceback names them as programs do.
for _kind in (Error, *Error.__subclasses__()):
    _kind.__module__ = "fims"
