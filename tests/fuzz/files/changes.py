"""Changes to an ONNX model. Each takes a generator and the model, and changes that in place."""

import math

import numpy as np
import onnx
from google.protobuf.message import Message
from onnx import AttributeProto, GraphProto, NodeProto, TensorProto, helper, numpy_helper

from tensmith.frontends.onnx.node import TRANSLATORS

SMALL = [-3, -2, -1, -1, 0, 0, 1, 1, 2, 2, 3, 4, 5, 7]
HUGE = [2**31 - 1, 2**31, -(2**31), 2**40, 2**62, 2**63 - 1, -(2**63)]
REALS = [0.0, -1.0, 0.5, 1.5, 3.0, 1e-30, 1e30, math.inf, -math.inf, math.nan]
WORDS = ["", "SAME_UPPER", "VALID", "linear", "cubic", "reflect", "max", "Relu", "ij->j", "é\n\0"]
TYPES = [*range(1, 17), 1, 1, 6, 7, 7, 9, 11, 0, 22, 99]
OPERATORS = sorted({*TRANSLATORS, *(x.name for x in onnx.defs.get_all_schemas() if x.has_function)})


class Unsuited(Exception):
    """The model has nothing that this change applies to."""


def integer(random):
    return random.choice(HUGE if random.random() < 0.2 else SMALL)


def messages(root):
    """It, and all the messages inside it."""
    found = [root]
    for message in found:
        for field, value in message.ListFields():
            if field.message_type:
                found += [value] if isinstance(value, Message) else value
    return found


def one_of(random, items):
    if not len(items):
        raise Unsuited
    return random.choice(items)


def some(random, model, *kinds):
    return one_of(random, [x for x in messages(model) if isinstance(x, kinds)])


def value_name(random, model):
    parts = messages(model)
    names = [x.name for x in parts if isinstance(x, onnx.ValueInfoProto | TensorProto)]
    names += [name for x in parts if isinstance(x, NodeProto) for name in x.output]
    return random.choice([*names, "", "ghost"])


def edit_list(random, items, new):
    """Drops, adds, repeats, swaps or replaces an item of a repeated field."""
    values, how = list(items), random.randrange(8)
    place = random.randrange(len(values)) if values else None
    if place is None or how == 0:
        values.append(new())
    elif how == 1:
        del values[place]
    elif how == 2:
        values.insert(place, values[place])
    elif how == 3:
        values.append(values.pop(place))
    else:
        values[place] = new()
    values = [
        type(x).FromString(x.SerializeToString()) if isinstance(x, Message) else x for x in values
    ]
    del items[:]
    items.extend(values)


def any_field(random, model):
    """Knows nothing of ONNX but its messages, and so reaches every field."""
    message = random.choice(messages(model))
    fields = [x for x, _ in message.ListFields()] if random.random() < 0.6 else []
    field = random.choice(fields or message.DESCRIPTOR.fields)

    def new():
        if field.message_type:
            return some(random, model, field.message_type._concrete_class)
        if field.enum_type:
            return random.choice(field.enum_type.values).number
        return {
            field.TYPE_STRING: lambda: random.choice([value_name(random, model), *WORDS[:3]]),
            field.TYPE_BYTES: lambda: random.choice([random.randbytes(4), b"", b"VALID"]),
            field.TYPE_INT64: lambda: integer(random),
            field.TYPE_INT32: lambda: random.choice([*TYPES, -1]),
            field.TYPE_UINT64: lambda: abs(integer(random)),
        }.get(field.type, lambda: random.choice(REALS))()

    if random.random() < 0.2:
        message.ClearField(field.name)
    elif field.is_repeated:
        edit_list(random, getattr(message, field.name), new)
    elif field.message_type:
        getattr(message, field.name).ParseFromString(new().SerializeToString())
    else:
        setattr(message, field.name, new())


def _attribute_value(random, kind):
    count = random.choice([1, 2, 2, 3, 4])
    return {
        AttributeProto.FLOAT: lambda: random.choice(REALS),
        AttributeProto.STRING: lambda: random.choice(WORDS),
        AttributeProto.INTS: lambda: [integer(random) for _ in range(count)],
        AttributeProto.FLOATS: lambda: random.choices(REALS, k=count),
        AttributeProto.STRINGS: lambda: random.choices(WORDS, k=count),
        AttributeProto.TENSOR: lambda: numpy_helper.from_array(np.arange(count - 1)),
    }.get(kind, lambda: integer(random))()


def attribute(random, model):
    """Another value, usually of the right type."""
    old = some(random, model, AttributeProto)
    if old.type == old.INTS and random.random() < 0.8:
        return edit_list(random, old.ints, lambda: integer(random))
    kind = old.type if random.random() < 0.7 else random.randrange(1, 9)
    return old.CopyFrom(helper.make_attribute(old.name, _attribute_value(random, kind)))


def new_attribute(random, model):
    node = some(random, model, NodeProto)
    if not onnx.defs.has(node.op_type):
        raise Unsuited
    name, rule = one_of(random, sorted(onnx.defs.get_schema(node.op_type).attributes.items()))
    node.attribute.append(helper.make_attribute(name, _attribute_value(random, int(rule.type))))


def weights(random, model):
    """Other elements, another type or another shape, with data that fits."""
    tensor = some(random, model, TensorProto)
    try:
        array = numpy_helper.to_array(tensor).copy()
    except (ValueError, TypeError, KeyError, onnx.checker.ValidationError):
        raise Unsuited from None
    how = random.randrange(4)
    if how == 0:
        array = array.astype(random.choice(["?", "i1", "u1", "i4", "i8", "u8", "f2", "f4", "f8"]))
    elif how == 1 or not array.size:
        shape = list(array.shape)
        edit_list(random, shape, lambda: random.randrange(4))
        array = np.resize(array, shape)
    else:
        new = random.choice(REALS) if array.dtype.kind == "f" else integer(random)
        array.reshape(-1)[random.randrange(array.size)] = np.array(new).astype(array.dtype)
    tensor.CopyFrom(numpy_helper.from_array(array, tensor.name))


def unfitting_data(random, model):
    tensor = some(random, model, TensorProto, onnx.SparseTensorProto)
    if isinstance(tensor, TensorProto) and random.random() < 0.3:
        tensor.data_type = random.choice(TYPES)
    else:
        edit_list(random, tensor.dims, lambda: integer(random))


def element_type(random, model):
    """Of one value, or of all those that have its type."""
    tensor, new = some(random, model, onnx.TypeProto.Tensor), random.choice(TYPES)
    alike = [x for x in messages(model) if isinstance(x, onnx.TypeProto.Tensor)]
    alike = [x for x in alike if x.elem_type == tensor.elem_type]
    for each in random.choice([alike, [tensor]]):
        each.elem_type = new


def shape(random, model):
    kind = onnx.TensorShapeProto.Dimension
    tensor = one_of(random, model.graph.input).type.tensor_type
    if random.random() < 0.1:
        return tensor.ClearField("shape")
    new = kind(dim_value=integer(random)) if random.random() < 0.8 else kind(dim_param="n")
    return edit_list(random, tensor.shape.dim, lambda: new)


def rewire(random, model):
    """Makes names that are missing, repeated or cyclic."""
    node = some(random, model, NodeProto, NodeProto, onnx.FunctionProto)
    names = node.input if random.random() < 0.7 else node.output
    edit_list(random, names, lambda: value_name(random, model))


def operator(random, model):
    """Another one, which may be a function of the model's, and so make that recursive."""
    node = some(random, model, NodeProto)
    own = [f"{x.domain}.{x.name}" for x in model.functions]
    node.domain, _, node.op_type = random.choice(own or OPERATORS).rpartition(".")
    if random.random() < 0.7:
        node.ClearField("attribute")


def opset(random, model):
    entry = some(random, model, onnx.OperatorSetIdProto)
    entry.version = random.randrange(1, 31) if random.random() < 0.8 else integer(random)


def nodes(random, model):
    """Drops, repeats or moves one, perhaps into another graph."""
    body = some(random, model, GraphProto, onnx.FunctionProto)
    edit_list(random, body.node, lambda: some(random, model, NodeProto))


def external_data(random, model):
    """Moves a tensor to the file `data`, which the returned bytes are for, rightly or not."""
    tensor = one_of(random, [x for x in messages(model) if getattr(x, "raw_data", None)])
    data = bytes(8) + tensor.raw_data
    fields = {"location": "data", "offset": "8", "length": str(len(tensor.raw_data))}
    if random.random() < 0.7:
        wrong = ["", ".", "absent", "../absent", "da\0ta", "x" * 5000, "4.0", str(integer(random))]
        fields[random.choice(list(fields))] = random.choice(wrong)
    tensor.ClearField("raw_data")
    tensor.data_location = tensor.EXTERNAL
    for key, value in fields.items():
        tensor.external_data.add(key=key, value=value)
    return data


CHANGES = {
    any_field: 20, attribute: 16, new_attribute: 8, weights: 14, unfitting_data: 4, element_type: 7,
    shape: 12, rewire: 10, operator: 6, opset: 3, nodes: 4, external_data: 3,
}  # fmt: skip


def damaged(random, data):
    """Bytes that are cut short, or have a bit flipped, or a run dropped, repeated or replaced."""
    place = random.randrange(len(data))
    before, rest, length = data[:place], data[place:], random.choice([1, 1, 2, 8, 64])
    return random.choice(
        [
            before,
            *[before + bytes([rest[0] ^ 1 << random.randrange(8)]) + rest[1:]] * 3,
            before + rest[length:],
            before + rest[:length] + rest,
            before + random.randbytes(length) + rest[length:],
        ]
    )
