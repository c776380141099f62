"""The typed Python client. What this module exports is public; the modules beneath it are not."""

from typing import TYPE_CHECKING

from gpuaas.sdk._client import Client
from gpuaas.sdk._errors import ApiError, FileProblem, GpuaasError, NotSignedIn, Unreachable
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
    NodeGpu,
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

_LOADED_LATE = ("access", "billing", "calendar", "delivery", "ssh_keys", "storage", "volumes")

if TYPE_CHECKING:
    from gpuaas.wire.access import Port, PortLink, Recording, SshHosts, Terminal, TerminalToken
    from gpuaas.wire.billing import (
        BillingTerms,
        BillingWarning,
        Budget,
        Checkout,
        Forecast,
        Grant,
        Hold,
        Payment,
        Portal,
        Refund,
        Revenue,
        Statement,
        StatementLine,
        UsageGroup,
    )
    from gpuaas.wire.calendar import PastJob
    from gpuaas.wire.delivery import (
        DeadLetter,
        Notification,
        NotificationPreference,
        Webhook,
        WebhookWithSecret,
    )
    from gpuaas.wire.ssh_keys import SshKey
    from gpuaas.wire.storage import StorageEntry, StorageUsage
    from gpuaas.wire.volumes import (
        Fetched,
        FileSystem,
        FileSystemDetail,
        HostMount,
        HostMountDetail,
        NodeFile,
        PackedFolder,
        Secret,
        SiteUser,
        Volume,
    )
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
    "BillingTerms",
    "BillingWarning",
    "Budget",
    "Checkout",
    "Client",
    "DeadLetter",
    "DeviceSignOn",
    "EffectivePolicy",
    "Event",
    "Fetched",
    "FileProblem",
    "FileSystem",
    "FileSystemDetail",
    "Forecast",
    "GpuaasError",
    "Grant",
    "GroupMapping",
    "Hold",
    "HostMount",
    "HostMountDetail",
    "Invitation",
    "LedgerEntry",
    "Member",
    "NewInvitation",
    "NewToken",
    "Node",
    "NodeDetail",
    "NodeFile",
    "NodeGpu",
    "NodeInvitation",
    "NotSignedIn",
    "Notification",
    "NotificationPreference",
    "Org",
    "PackedFolder",
    "PastJob",
    "Payment",
    "Policy",
    "Port",
    "PortLink",
    "Portal",
    "Project",
    "ProviderKeys",
    "Recording",
    "Refund",
    "Revenue",
    "Secret",
    "ServiceAccount",
    "Session",
    "SignInMethods",
    "SignOnStart",
    "SiteUser",
    "Sku",
    "SshHosts",
    "SshKey",
    "Statement",
    "StatementLine",
    "StorageEntry",
    "StorageUsage",
    "Terminal",
    "TerminalToken",
    "Token",
    "Unreachable",
    "Usage",
    "UsageGroup",
    "User",
    "Volume",
    "Webhook",
    "WebhookWithSecret",
]
