"""Each signal is sent after its commit, with the keyword argument `attempt`."""

from django.dispatch import Signal

queued = Signal()
"""A mail entered the outbox."""

sent = Signal()
"""A server took the mail, for at least one recipient."""

refused = Signal()
"""The mail was certainly sent to nobody, and will not be tried again."""

uncertain = Signal()
"""The mail may have gone out."""

settled = Signal()
"""A mail that was uncertain no longer is. `attempt.state` says how it ended."""

bounced = Signal()
"""A provider reported a bounce. It also carries `recipient`."""

complained = Signal()
"""A provider reported a spam complaint. It also carries `recipient`."""

alert = Signal()
"""Something needs a person. It carries `kind`, `text`, `transport` and `ids`, and no `attempt`."""
