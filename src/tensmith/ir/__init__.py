"""Operations, values, blocks and regions, in MLIR's manner. It knows no particular operator."""

from tensmith.ir.attributes import Attribute
from tensmith.ir.builder import Builder
from tensmith.ir.cleanup import merge_common_subexpressions, remove_dead_code
from tensmith.ir.cloning import clone
from tensmith.ir.context import Context, Dialect, Module, OperationInfo, Syntax
from tensmith.ir.core import Block, Operation, Region, Value
from tensmith.ir.folding import Constant, Foldable, canonicalize, constant_of, fold, fold_constants
from tensmith.ir.location import Location, located
from tensmith.ir.parser import parse
from tensmith.ir.passes import PassManager
from tensmith.ir.printer import to_text
from tensmith.ir.rewriting import Pattern, apply_patterns, pattern
from tensmith.ir.traits import Commutative, Interface, Isolated, Pure, Terminator, Trait, Varies
from tensmith.ir.uniquing import Data, ScalarType, Type, Uniqued, identity_of
from tensmith.ir.verifier import verify

__all__ = [
    "Attribute", "Block", "Builder", "Commutative", "Constant", "Context", "Data", "Dialect",
    "Foldable", "Interface", "Isolated", "Location", "Module", "Operation", "OperationInfo",
    "PassManager", "Pattern", "Pure", "Region", "ScalarType", "Syntax", "Terminator", "Trait",
    "Type", "Uniqued", "Value", "Varies", "apply_patterns", "canonicalize", "clone", "constant_of",
    "fold", "fold_constants", "identity_of", "located", "merge_common_subexpressions", "parse",
    "pattern", "remove_dead_code", "to_text", "verify",
]  # fmt: skip
