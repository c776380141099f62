"""The typed Python client. What this module exports is public; the modules beneath it are not."""

from typing import TYPE_CHECKING

from gpuaas.sdk._client import Client
from gpuaas.sdk._errors import ApiError, GpuaasError, NotSignedIn, Unreachable
from gpuaas.wire.resources import (
    Allocation,
    AuditEntry,
    Availability,
    Balance,
    DeviceSignOn,
    EffectivePolicy,
    Event,
    GroupMapping,
    Invitation,
    LedgerEntry,
    Member,
    NewInvitation,
    NewToken,
    Node,
    NodeDetail,
    NodeInvitation,
    Org,
    Policy,
    Project,
    ProviderKeys,
    ServiceAccount,
    Session,
    SignInMethods,
    SignOnStart,
    Sku,
    Token,
    Usage,
    User,
)

_LOADED_LATE = ("access", "delivery", "ssh_keys", "storage")

if TYPE_CHECKING:
    from gpuaas.wire.access import Port, PortLink, Recording, SshHosts, Terminal, TerminalToken
    from gpuaas.wire.delivery import (
        DeadLetter,
        Notification,
        NotificationPreference,
        Webhook,
        WebhookWithSecret,
    )
    from gpuaas.wire.ssh_keys import SshKey
    from gpuaas.wire.storage import StorageEntry, StorageUsage
else:

    def __getattr__(name: str) -> object:
        """The types above load on first use, as `Client.webhooks` does."""
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from importlib import import_module

        modules = (import_module(f"gpuaas.wire.{module}") for module in _LOADED_LATE)
        return next(getattr(module, name) for module in modules if hasattr(module, name))


__all__ = [
    "Allocation",
    "ApiError",
    "AuditEntry",
    "Availability",
    "Balance",
    "Client",
    "DeadLetter",
    "DeviceSignOn",
    "EffectivePolicy",
    "Event",
    "GpuaasError",
    "GroupMapping",
    "Invitation",
    "LedgerEntry",
    "Member",
    "NewInvitation",
    "NewToken",
    "Node",
    "NodeDetail",
    "NodeInvitation",
    "NotSignedIn",
    "Notification",
    "NotificationPreference",
    "Org",
    "Policy",
    "Port",
    "PortLink",
    "Project",
    "ProviderKeys",
    "Recording",
    "ServiceAccount",
    "Session",
    "SignInMethods",
    "SignOnStart",
    "Sku",
    "SshHosts",
    "SshKey",
    "StorageEntry",
    "StorageUsage",
    "Terminal",
    "TerminalToken",
    "Token",
    "Unreachable",
    "Usage",
    "User",
    "Webhook",
    "WebhookWithSecret",
]
