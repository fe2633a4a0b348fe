"""Protocols. Each defines, for each of its splits, the claims that train a system and the claims that test it."""

from typing import Annotated, get_args

from pydantic import Field

from paraph.workers.protocols.base import IndexedProtocol
from paraph.workers.protocols.claims_file import ListedClaims
from paraph.workers.protocols.dichotomy import Dichotomy
from paraph.workers.protocols.frozen import FrozenProtocol
from paraph.workers.protocols.hafemann import Hafemann, Utsig
from paraph.workers.protocols.pairs import Pairs
from paraph.workers.protocols.sigcomp2011 import Sigcomp2011
from paraph.workers.protocols.writer_dependent import WriterDependent
from paraph.workers.protocols.writer_independent import WriterIndependent

_BuiltIn = (
    WriterIndependent | WriterDependent | Pairs | Hafemann | Dichotomy | Utsig | Sigcomp2011 | ListedClaims
)

AnyProtocol = Annotated[_BuiltIn, Field(discriminator="kind")] | FrozenProtocol
"""What a plan can hold. Loading one imports no plug-in."""

PROTOCOLS: dict[str, type[IndexedProtocol]] = {
    protocol_class.model_fields["kind"].default: protocol_class for protocol_class in get_args(_BuiltIn)
}
"""The built-in protocols, by name."""
