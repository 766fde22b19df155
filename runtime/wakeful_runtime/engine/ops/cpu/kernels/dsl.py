"""A small embedded language for writing LLVM IR in Python.

Ordinary Python runs while the IR is emitted, so a `for` over a `range` is unrolled and an `if`
picks a variant. Operations on a `Value`, and the bodies of `loop` and `when`, happen when the
kernel runs. A vector may have any width: LLVM splits it into the processor's registers.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeAlias

from llvmlite import ir

Type: TypeAlias = Any
Operand: TypeAlias = "Value | float"

I8, I16, I32, I64 = (ir.IntType(bits) for bits in (8, 16, 32, 64))
F16, F32, F64 = ir.HalfType(), ir.FloatType(), ir.DoubleType()
ADDRESS, VOID = ir.PointerType(), ir.VoidType()

_builder: ContextVar[Any] = ContextVar("builder")
builder = _builder.get


def _arithmetic(integer: str, floating: str = "", *, swap: bool = False) -> Callable[..., "Value"]:
    def apply(self: "Value", other: Operand) -> "Value":
        left, right = unify(other, self) if swap else unify(self, other)
        return Value(getattr(builder(), floating if left.is_float else integer)(left.ir, right.ir))

    return apply


def _comparison(sign: str) -> Callable[..., "Value"]:
    def apply(self: "Value", other: Operand) -> "Value":
        left, right = unify(self, other)
        compare = builder().fcmp_ordered if left.is_float else builder().icmp_signed
        return Value(compare(sign, left.ir, right.ir))

    return apply


class Value:
    """A number or a vector of them. `//` and `%` round toward zero, and `>>` fills with zeros."""

    def __init__(self, value: Any) -> None:
        self.ir = value
        self.lanes: int = getattr(value.type, "count", 0)
        self.element: Type = value.type.element if self.lanes else value.type
        self.is_float = not isinstance(self.element, ir.IntType)

    __add__ = __radd__ = _arithmetic("add", "fadd")
    __mul__ = __rmul__ = _arithmetic("mul", "fmul")
    __sub__, __rsub__ = _arithmetic("sub", "fsub"), _arithmetic("sub", "fsub", swap=True)
    __truediv__, __rtruediv__ = _arithmetic("", "fdiv"), _arithmetic("", "fdiv", swap=True)
    __floordiv__, __mod__ = _arithmetic("sdiv"), _arithmetic("srem")
    __and__, __or__ = _arithmetic("and_"), _arithmetic("or_")
    __lshift__, __rshift__ = _arithmetic("shl"), _arithmetic("lshr")
    __lt__, __le__, __gt__, __ge__ = map(_comparison, ("<", "<=", ">", ">="))
    equals, not_equals = _comparison("=="), _comparison("!=")

    def __bool__(self) -> bool:
        raise TypeError("a value is known only when the kernel runs: use `when` or `select`")

    def __getitem__(self, lane: int) -> "Value":
        return Value(builder().extract_element(self.ir, I32(lane)))

    def to(self, element: Type, *, signed: bool = True) -> "Value":
        """Converts the numbers to another type."""
        if element == self.element:
            return self
        grows = bits(element) > bits(self.element)
        if self.is_float:
            how = "fpext" if grows else "fptrunc"
        elif not isinstance(element, ir.IntType):
            how = "sitofp"
        else:
            how = ("sext" if signed else "zext") if grows else "trunc"
        return Value(getattr(builder(), how)(self.ir, vector_type(element, self.lanes)))

    def view(self, element: Type) -> "Value":
        """Reinterprets the bits as another type."""
        lanes = self.lanes * bits(self.element) // bits(element)
        return Value(builder().bitcast(self.ir, vector_type(element, lanes)))

    def shuffle(self, lanes: Iterable[int], then: "Value | None" = None) -> "Value":
        """Returns the given lanes. Those past the end come from `then`."""
        order = list(lanes)
        mask = vector_type(I32, len(order))(order)
        return Value(builder().shuffle_vector(self.ir, (self if then is None else then).ir, mask))

    def opaque(self) -> "Value":
        """The same x86 vector register, which LLVM cannot fold into a slower instruction."""
        signature = ir.FunctionType(self.ir.type, [self.ir.type])
        return Value(builder().asm(signature, "", "=v,0", [self.ir], False))

    def splat(self, lanes: int) -> "Value":
        if self.lanes == lanes:
            return self
        single = builder().insert_element(vector_type(self.element, 1)(None), self.ir, I32(0))
        return Value(single).shuffle([0] * lanes)


class Pointer:
    """Offsets count elements. Nothing is checked, and nothing need be aligned."""

    def __init__(self, address: Any, element: Type) -> None:
        self.ir = address
        self.element = element

    @classmethod
    def at(cls, address: Value, element: Type) -> "Pointer":
        return cls(builder().inttoptr(address.ir, ADDRESS), element)

    @classmethod
    def on_stack(cls, element: Type, count: int) -> "Pointer":
        with builder().goto_entry_block():
            memory = builder().alloca(ir.ArrayType(element, count))
        memory.align, memory.type = 64, ADDRESS
        return cls(memory, element)

    @property
    def address(self) -> Value:
        return Value(builder().ptrtoint(self.ir, I64))

    def __add__(self, offset: "Value | int") -> "Pointer":
        index = offset.ir if isinstance(offset, Value) else I64(offset)
        return Pointer(builder().gep(self.ir, [index], source_etype=self.element), self.element)

    def __getitem__(self, offset: "Value | int") -> Value:
        return (self + offset).load(0)

    def __setitem__(self, offset: "Value | int", value: Value) -> None:
        (self + offset).store(value)

    def view(self, element: Type) -> "Pointer":
        return Pointer(self.ir, element)

    def opaque(self) -> "Pointer":
        """The same address, but LLVM no longer knows how it was computed.

        It then keeps the pointer in a register, where it would derive it again in each step of a
        loop, and keeps what it points to in memory, where it would spill registers to hold that.
        """
        signature = ir.FunctionType(ADDRESS, [ADDRESS])
        return Pointer(builder().asm(signature, "", "=r,0", [self.ir], False), self.element)

    def load(self, lanes: int) -> Value:
        return Value(builder().load(self.ir, typ=vector_type(self.element, lanes), align=1))

    def store(self, value: Value) -> None:
        builder().store(value.ir, self.ir, align=1)


class Variable:
    """A mutable value, such as one that a loop carries from one iteration to the next."""

    def __init__(self, initial: Value) -> None:
        self._cell = Pointer.on_stack(initial.ir.type, 1)
        self.value = initial

    @property
    def value(self) -> Value:
        return self._cell[0]

    @value.setter
    def value(self, value: Value) -> None:
        self._cell.store(value)


def bits(element: Type) -> int:
    return int(getattr(element, "width", 0) or {F16: 16, F32: 32, F64: 64}[element])


def vector_type(element: Type, lanes: int) -> Type:
    return ir.VectorType(element, lanes) if lanes else element


def constant(number: float | Sequence[float], element: Type = I64, lanes: int = 0) -> Value:
    if isinstance(number, Sequence):
        return Value(vector_type(element, len(number))(list(number)))
    return Value(vector_type(element, lanes)([number] * lanes if lanes else number))


def unify(*operands: Operand) -> list[Value]:
    """Gives Python numbers the type of the values, and scalars the width of the vectors."""
    like = max((x for x in operands if isinstance(x, Value)), key=lambda x: x.lanes)
    return [
        x.splat(like.lanes) if isinstance(x, Value) else constant(x, like.element, like.lanes)
        for x in operands
    ]


def select(condition: Value, if_true: Operand, if_false: Operand) -> Value:
    return Value(builder().select(condition.ir, *(x.ir for x in unify(if_true, if_false))))


def either(condition: Value, if_true: Pointer, if_false: Pointer) -> Pointer:
    """As `select`, for pointers."""
    return Pointer(builder().select(condition.ir, if_true.ir, if_false.ir), if_true.element)


def call(name: str, result: Type, *arguments: Value | Pointer) -> Value:
    """Calls an LLVM intrinsic or a function of the C library."""
    module = builder().module
    if name not in module.globals:
        ir.Function(module, ir.FunctionType(result, [x.ir.type for x in arguments]), name)
    return Value(builder().call(module.globals[name], [x.ir for x in arguments]))


def compiler_barrier() -> None:
    """Makes LLVM load from memory again, where it would spill a register to keep a loaded value."""
    builder().fence("seq_cst", "singlethread")


@contextmanager
def function(module: Any, name: str, signature: Type) -> Iterator[Sequence[Any]]:
    """Emits a function that returns nothing, and yields its arguments."""
    defined = ir.Function(module, signature, name)
    entry, body = defined.append_basic_block(), defined.append_basic_block()
    ir.IRBuilder(entry).branch(body)
    token = _builder.set(ir.IRBuilder(body))
    try:
        yield defined.args
        builder().ret_void()
    finally:
        _builder.reset(token)


@contextmanager
def when(condition: Value) -> Iterator[None]:
    with builder().if_then(condition.ir):
        yield


@contextmanager
def while_loop(condition: Callable[[], Value]) -> Iterator[None]:
    test, body, after = (builder().append_basic_block() for _ in range(3))
    builder().branch(test)
    builder().position_at_end(test)
    builder().cbranch(condition().ir, body, after)
    builder().position_at_end(body)
    yield
    builder().branch(test)
    builder().position_at_end(after)


def loop(start: Value | int, stop: Value | int, step: Value | int = 1) -> Iterator[Value]:
    """Like `range`, but the loop runs when the kernel does, and its body is emitted once."""
    index = Variable(start if isinstance(start, Value) else constant(start))
    with while_loop(lambda: index.value < stop):
        yield index.value
        index.value += step


def specialized(count: Value, maximum: int) -> Iterator[int]:
    """Emits its body once for each count from 1 to `maximum`, and runs the one that matches."""
    for known in range(1, maximum + 1):
        with when(count.equals(known)):
            yield known
