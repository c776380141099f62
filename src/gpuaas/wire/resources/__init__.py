"""What the API answers with.

Plain dataclasses, so that the CLI starts without pydantic. States are strings, because later releases add more.
"""

from gpuaas.wire.resources.allocations import Allocation
from gpuaas.wire.resources.envelopes import ErrorBody, Page
from gpuaas.wire.resources.fleet import (
    Availability,
    Node,
    NodeDetail,
    NodeFence,
    NodeGpu,
    NodeInvitation,
    Sku,
    Slot,
)
from gpuaas.wire.resources.identity import (
    DeviceSignOn,
    GroupMapping,
    Invitation,
    Member,
    NewInvitation,
    NewToken,
    Org,
    Project,
    ProviderKeys,
    ServiceAccount,
    Session,
    SignInMethods,
    SignOnStart,
    Token,
    User,
)
from gpuaas.wire.resources.policy import EffectivePolicy, Policy, PolicyOverride
from gpuaas.wire.resources.records import AuditEntry, Balance, Event, LedgerEntry, Usage

__all__ = [
    "Allocation",
    "AuditEntry",
    "Availability",
    "Balance",
    "DeviceSignOn",
    "EffectivePolicy",
    "ErrorBody",
    "Event",
    "GroupMapping",
    "Invitation",
    "LedgerEntry",
    "Member",
    "NewInvitation",
    "NewToken",
    "Node",
    "NodeDetail",
    "NodeFence",
    "NodeGpu",
    "NodeInvitation",
    "Org",
    "Page",
    "Policy",
    "PolicyOverride",
    "Project",
    "ProviderKeys",
    "ServiceAccount",
    "Session",
    "SignInMethods",
    "SignOnStart",
    "Sku",
    "Slot",
    "Token",
    "Usage",
    "User",
]
