"""Operations, values, blocks and regions, in MLIR's manner. It knows no particular operator."""

from tensmith.ir.builder import Builder
from tensmith.ir.core import Attribute, Block, Operation, Region, Type, Value
from tensmith.ir.traits import Pure

__all__ = ["Attribute", "Block", "Builder", "Operation", "Pure", "Region", "Type", "Value"]
