import pytest

import tensmith as ts
from ir.toy import F32, Toy, start
from tensmith import ir


class ReadOnly(ir.Trait):
    pass


class HasCost(ir.Interface):
    def cost(self):
        raise NotImplementedError


class Open(ir.Operation):
    name = "files.open"
    path = ir.Attribute[str]()
    mode = ir.Attribute[str]()

    @classmethod
    def build(cls, builder, path):
        return builder.insert(cls([], [F32], {"path": path, "mode": "r"}))

    def verify(self):
        self.expect(self.mode in ("r", "w"), "the mode is r or w")


class Stat(ir.Operation, ReadOnly, HasCost):
    name = "files.stat"
    path = ir.Attribute[str]()
    fields = ir.Attribute[tuple[int | None, ...]]()

    def cost(self):
        return len(self.fields)


class Files(ir.Dialect):
    name = "files"
    operations = (Open, Stat)


def test_a_dialect_is_registered_once_in_each_context():
    context, other = ir.Context(), ir.Context()
    assert context.operation_info("files.open") is None
    dialect = context.get_or_register_dialect(Files)
    assert context.get_or_register_dialect(Files) is dialect
    assert context.operation_info("files.open").dialect is dialect
    assert other.operation_info("files.open") is None


@pytest.mark.parametrize(
    ("members", "problem"),
    [
        ({"name": "toy"}, "already called 'toy'"),
        ({"name": "other", "operations": (Open,)}, "begins with 'other.'"),
        ({"name": "files", "operations": (Open, Stat, Open)}, "files.open twice"),
        ({}, "named subclass"),
    ],
)
def test_a_bad_dialect_is_refused_whole(members, problem):
    context = ir.Context(Toy)
    with pytest.raises(ts.ArgumentError, match=problem):
        context.get_or_register_dialect(type("Bad", (ir.Dialect,), members))
    assert list(context.dialects) == ["builtin", "toy"]
    assert context.operation_info("files.open") is None


def test_info_knows_traits_interfaces_and_attributes():
    plain, rich = map(ir.Context(Files).operation_info, ("files.open", "files.stat"))
    assert (plain.has_trait(ReadOnly), plain.has_interface(HasCost)) == (False, False)
    assert (rich.has_trait(ReadOnly), rich.has_interface(HasCost)) == (True, True)
    assert (rich.has_trait(HasCost), rich.has_interface(ReadOnly)) == (False, False)
    assert (plain.attribute_names, rich.attribute_names) == (("path", "mode"), ("path", "fields"))


def test_creating_casting_and_destroying():
    info = ir.Context(Files).operation_info("files.stat")
    first = info.create([], [F32], {"fields": (1, None), "path": "a"})
    assert first.result.type is F32
    assert first.cast(ReadOnly) is first.cast(Stat) is first
    assert first.cast(HasCost).cost() == 2
    assert first.cast(Open) is first.cast(ir.Pure) is first.cast(ir.Foldable) is None

    user = info.create(first.results, [], {"path": "b", "fields": ()})
    with pytest.raises(ts.VerifyError, match=r"while files\.stat uses it"):
        first.destroy()
    assert first.result.users == [user]
    user.destroy()
    assert first.result.users == []
    first.destroy()


def test_the_build_hook():
    module, b = start()
    operation = b.build(Open, "notes")
    assert list(module.body) == [operation]
    assert (operation.path, operation.mode, operation.result.type) == ("notes", "r", F32)


@pytest.mark.parametrize(
    ("kind", "attributes", "problem"),
    [
        (Open, {"path": "a"}, r"expected the attributes \['path', 'mode'\]"),
        (Open, {"path": "a", "mode": "r", "more": 1}, "expected the attributes"),
        (Open, {"path": 1, "mode": "r"}, "path must be str"),
        (Open, {"path": "a", "mode": "x"}, r"the mode is r or w, in files.open\(f32\)"),
        (Stat, {"path": "a", "fields": [1]}, "fields must be tuple"),
        (Stat, {"path": "a", "fields": (1, "2")}, "fields must be tuple"),
    ],
)
def test_a_refused_operation_leaves_no_use(kind, attributes, problem):
    (value,) = ir.Block([F32]).arguments
    with pytest.raises(ts.VerifyError, match=problem):
        kind([value], [], attributes)
    assert not value.uses


def test_an_attribute_cannot_hide_a_part_of_the_operation():
    with pytest.raises(TypeError, match="'location'"):
        type("Bad", (ir.Operation,), {"location": ir.Attribute[str]()})
