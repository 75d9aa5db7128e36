"""A small dialect of integers, with an evaluator that the tests use as their reference."""

import operator

from tensmith import dtypes, ir

I32, F32 = ir.ScalarType(dtypes.INT32), ir.ScalarType(dtypes.FLOAT32)


class Pair(ir.Type):
    name = "toy.pair"
    first: ir.Type
    second: ir.Type


class Range(ir.Uniqued):
    name = "toy.range"
    low: float
    high: float


class Arithmetic(ir.Operation, ir.Pure, ir.Foldable):
    def infer_types(self):
        self.expect(all(x.type is I32 for x in self.operands), "the operands must be i32")
        return (I32,)

    def fold(self, constants):
        return None if None in constants else [self.function(*constants)]

    def materialize(self, builder, constant, type):
        return builder.create(Number, value=constant).result


class Number(Arithmetic, ir.Constant):
    name, operand_count = "toy.number", 0
    value = ir.Attribute[int]()

    def constant_value(self):
        return self.value


class Add(Arithmetic, ir.Commutative):
    name, operand_count, function = "toy.add", 2, operator.add


class Sub(Arithmetic):
    name, operand_count, function = "toy.sub", 2, operator.sub


class Neg(Arithmetic):
    name, operand_count, function = "toy.neg", 1, operator.neg


class Read(ir.Operation):
    name, operand_count = "toy.read", 0

    def infer_types(self):
        return (I32,)


class Write(ir.Operation):
    name = "toy.write"


class Scope(ir.Operation):
    name, region_count = "toy.scope", None


class Yield(ir.Operation, ir.Terminator):
    name = "toy.yield"


class Note(ir.Operation, ir.Pure):
    name = "toy.note"
    value = ir.Attribute[object]()


class Toy(ir.Dialect):
    name = "toy"
    operations = (Number, Add, Sub, Neg, Read, Write, Scope, Yield, Note)
    types = (Pair,)
    attributes = (Range,)


@ir.pattern(Neg)
def cancel_negations(outer, builder):
    inner = outer.operands[0].producer(Neg)
    return inner.operands[0] if inner else None


def start():
    module = ir.Module.empty()
    return module, ir.Builder(module.body)


def scope(builder, *argument_types):
    """Adds a scope with one block, and returns that block."""
    block = ir.Block(argument_types)
    builder.insert(Scope(regions=[ir.Region([block])]))
    return block


def names(root):
    return [operation.name.partition(".")[2] for operation in root.walk()][1:]


def written(root):
    """What the program writes, when it reads 3, 10, 17 and so on."""
    values, output, reads = {}, [], iter(range(3, 10**9, 7))
    for operation in root.walk():
        operands = [values[operand] for operand in operation.operands]
        match operation:
            case Write():
                output += operands
            case Read():
                values[operation.result] = next(reads)
            case Number():
                values[operation.result] = operation.value
            case Arithmetic():
                values[operation.result] = operation.function(*operands)
    return output
