"""Spans: a program's own named operations, in the trace of flowfs.

    with flowfs.span("epoch", n=3, timeout=600):
        for batch in flowfs.each(loader, "batch"):
            ...

This file needs only Python 3.6, and may be copied into a project. Without flowfs it does nothing.
"""
import ctypes
import functools
import inspect
import operator
import os
import subprocess
import sys
import threading
import time
from typing import (Any, AsyncIterable, AsyncIterator, Callable, Dict, Generator, Iterable,
                    Iterator, List, Optional, TypeVar, cast, overload)

__all__ = ["span", "each", "values", "deadline", "link_begin", "link_step", "link_end", "enabled"]

_T = TypeVar("_T")
_Function = TypeVar("_Function", bound=Callable[..., Any])

_DEPTH = 256  # how many of a thread's open spans the library records
_SIGNATURES = {
    "scope_begin": [ctypes.c_char_p, ctypes.c_char_p, ctypes.c_void_p],
    "scope_end": [ctypes.c_void_p],
    "int": [ctypes.c_char_p, ctypes.c_int64],
    "text": [ctypes.c_char_p, ctypes.c_char_p],
    "deadline": [ctypes.c_double],
    "link_begin": [ctypes.c_char_p, ctypes.c_int64],
    "link_step": [ctypes.c_char_p, ctypes.c_int64],
    "link_end": [ctypes.c_char_p, ctypes.c_int64],
}  # type: Dict[str, List[Any]]


def _carried_library() -> str:
    """The copy that flowfs carries, in memory. Its descriptor stays open, to keep its name."""
    fd = ctypes.CDLL(None, use_errno=True).memfd_create(b"libflowfs", 1)  # MFD_CLOEXEC
    if fd < 0:
        raise OSError(ctypes.get_errno(), "no memory file")
    subprocess.run([os.environ.get("_FLOWFS_PROGRAM", "flowfs"), "library", "-"],
                   stdin=subprocess.DEVNULL, stdout=fd, check=True)
    return f"/proc/self/fd/{fd}"


def _load() -> Any:
    if not os.environ.get("FLOWFS_SPANS"):
        return None
    # PyDLL keeps the interpreter's lock: getting it back takes far longer than these calls.
    try:
        try:
            library = ctypes.PyDLL(None)  # the shortcut's, or one that the program is linked with
            if not hasattr(library, "flowfs_begin"):
                library = ctypes.PyDLL("libflowfs.so.1")
        except OSError:
            library = ctypes.PyDLL(_carried_library())
    except (OSError, subprocess.SubprocessError) as error:
        print(f"flowfs: no spans from Python, since libflowfs does not load: {error}",
              file=sys.stderr)
        return None
    for name, arguments in _SIGNATURES.items():
        function = getattr(library, "flowfs_" + name)
        function.argtypes, function.restype = arguments, None
    return library if library.flowfs_enabled() else None


_library = _load()


def _encode(value: object) -> bytes:
    if not isinstance(value, bytes):
        try:
            text = str(value)
        except Exception:
            text = f"<{type(value).__name__}>"
        try:
            value = text.encode("utf-8", "surrogateescape")
        except UnicodeEncodeError:
            value = text.encode("utf-8", "backslashreplace")
    return value.replace(b"\0", b"\\0")


def _plain(value: Any) -> Any:
    """A number that fits 64 bits, or else bytes."""
    try:
        number = int(operator.index(value))
    except Exception:
        return _encode(value)
    return number if -2**63 <= number < 2**63 else _encode(number)


def _current_task() -> object:
    asyncio = sys.modules.get("asyncio")  # type: Any
    try:
        loop = asyncio and asyncio._get_running_loop()
        return loop and (getattr(asyncio, "current_task", None) or asyncio.Task.current_task)(loop)
    except AttributeError:  # another thread is importing it
        return None


class _Thread(threading.local):
    def __init__(self) -> None:
        self.open = []  # type: List[_Open]


_thread = _Thread()


class _Open:
    """One use of a span.

    The library's spans nest, but those of tasks and generators need not. To reach one that lies
    under others, those are ended and begun again, and so are recorded in pieces.
    """

    def __init__(self, comp: object, name: object, timeout: Optional[float],
                 named: Dict[str, object]):
        self.comp, self.name = _encode(comp), _encode(name)
        self.values = {key: _plain(value) for key, value in named.items()}
        self.timeout = float(timeout or 0)
        self.task, self.pid = _current_task(), os.getpid()
        self.started = time.monotonic()
        self.spent = 0.0  # before this piece
        self.ended = False
        self.has_piece = False
        self.stack = _thread.open
        self.settle()
        self.stack.append(self)
        self.begin()

    def begin(self) -> None:
        _library.flowfs_scope_begin(self.comp, self.name, id(self))
        self.has_piece = True
        self.send(self.values)

    def send(self, named: Dict[str, Any]) -> None:
        if not self.has_piece:
            return
        for key, value in list(named.items()):
            (_library.flowfs_text if isinstance(value, bytes) else _library.flowfs_int)(
                _encode(key), value)
        # A deadline that has passed was reported in an earlier piece.
        _library.flowfs_deadline(self.timeout - self.spent)

    def lift(self) -> "List[_Open]":
        """Ends the pieces of the spans above this one, and returns those spans."""
        above = self.stack[self.stack.index(self) + 1:]
        above = [other for other in above if other.has_piece]
        if above:
            _library.flowfs_scope_end(id(above[0]))
        for other in above:
            other.has_piece = False
        return above

    def resume(self, lifted: "List[_Open]") -> None:
        # Only the parent records what a fork has copied.
        for other in lifted[:_DEPTH]:
            if not other.ended and other.pid == os.getpid():
                other.spent = time.monotonic() - other.started
                other.values["resumed"] = 1
                other.begin()

    def change(self, named: Dict[str, object], timeout: Optional[float] = None) -> None:
        plain = {key: _plain(value) for key, value in named.items()}
        self.values.update(plain)
        if timeout is not None:
            self.timeout = float(timeout)
        lifted = self.lift()
        self.send(plain)
        self.resume(lifted)

    def settle(self) -> None:
        """Ends the innermost spans, if other threads have finished them."""
        while self.stack and self.stack[-1].ended:
            _library.flowfs_scope_end(id(self.stack.pop()))

    def end(self, error: Optional[type] = None) -> None:
        self.ended = True
        if self.stack is not _thread.open or self not in self.stack:
            return
        lifted = self.lift()
        if error and not issubclass(error, (GeneratorExit, StopIteration, StopAsyncIteration)):
            self.send({"exception": _encode(error.__name__)})
        _library.flowfs_scope_end(id(self))
        self.stack.remove(self)
        self.resume(lifted)
        self.settle()


class span:
    """A named span, as a context manager or a decorator.

    TIMEOUT is its deadline in seconds, and further keywords are its values.
    """

    # The two underscores leave "name" free for a value.
    def __init__(__self, __name: str, *, comp: str = "python", timeout: Optional[float] = None,
                 **values: object):
        if callable(__name):
            raise TypeError('a span needs a name: @flowfs.span("name")')
        __self._settings = (comp, __name, None if timeout is None else float(timeout), values)
        __self._uses = []  # type: List[_Open]

    def _copy(self) -> "span":
        comp, name, timeout, named = self._settings
        return span(name, comp=comp, timeout=timeout, **named)

    def __enter__(self) -> "span":
        if _library:
            self._uses.append(_Open(*self._settings))
        return self

    def __exit__(self, error: Optional[type], *details: object) -> None:
        if not self._uses:
            return
        uses, task = list(self._uses), _current_task()
        use = ([use for use in uses if use.stack is _thread.open and use.task is task] or uses)[-1]
        self._uses.remove(use)
        use.end(error)

    def _each_step(self, generator: Generator[Any, Any, Any]) -> Generator[Any, Any, Any]:
        step, argument = generator.send, None  # type: Callable[[Any], Any], Any
        while True:
            try:
                with self._copy():
                    item = step(argument)
            except StopIteration as stop:
                return stop.value
            try:
                step, argument = generator.send, (yield item)
            except BaseException as error:
                step, argument = generator.throw, error

    def __call__(self, function: _Function) -> _Function:
        """A span for each call, or for each step of a generator."""
        if inspect.isasyncgenfunction(function):
            raise TypeError("use flowfs.each() on an asynchronous generator, not a decorator")
        if not _library:
            return function

        def call(*args: Any, **kwargs: Any) -> Any:
            with self._copy():
                return function(*args, **kwargs)

        async def wait(*args: Any, **kwargs: Any) -> Any:
            with self._copy():
                return await function(*args, **kwargs)

        def generate(*args: Any, **kwargs: Any) -> Any:
            return (yield from self._each_step(function(*args, **kwargs)))

        wrapper = (wait if inspect.iscoroutinefunction(function) else
                   generate if inspect.isgeneratorfunction(function) else call)
        return cast(_Function, functools.wraps(function)(wrapper))


def _each(iterable: Iterable[_T], wait: span) -> Iterator[_T]:
    iterator, index = None, 0
    while True:
        with wait:
            if iterator is None:
                iterator = iter(iterable)
            values(index=index)
            try:
                held = [next(iterator)]
            except StopIteration:
                values(exhausted=1)
                return
        index += 1
        yield held.pop()  # so that a large item is not kept alive from here


async def _each_async(iterable: AsyncIterable[_T], wait: span) -> AsyncIterator[_T]:
    iterator, index = iterable.__aiter__(), 0
    while True:
        with wait:
            values(index=index)
            try:
                held = [await iterator.__anext__()]
            except StopAsyncIteration:
                values(exhausted=1)
                return
        index += 1
        yield held.pop()


@overload
def each(__iterable: Iterable[_T], __name: str, **settings: Any) -> Iterator[_T]: ...


@overload
def each(__iterable: AsyncIterable[_T], __name: str, **settings: Any) -> AsyncIterator[_T]: ...


def each(__iterable: Any, __name: str, **settings: Any) -> Any:
    """The items, with a span for each wait for one. Keywords are those of span()."""
    wait = span(__name, **settings)
    if hasattr(__iterable, "__aiter__") and not hasattr(__iterable, "__iter__"):
        return _each_async(__iterable, wait) if _library else __iterable.__aiter__()
    return _each(__iterable, wait) if _library else iter(__iterable)


def _innermost() -> Optional[_Open]:
    """Of this task, or else of the code around all tasks."""
    task = _current_task()
    return next((use for use in reversed(_thread.open)
                 if not use.ended and (use.task is task or use.task is None)), None)


def values(**named: object) -> None:
    """Gives values to the innermost span. Whole numbers stay numbers, and the rest become text."""
    use = _library and _innermost()
    if use:
        use.change(named)


def deadline(seconds: Optional[float]) -> None:
    """Sets the innermost span's deadline, counted from its start. None or 0 removes it."""
    allowed = float(seconds or 0)
    use = _library and _innermost()
    if use:
        use.change({}, allowed)


def link_begin(name: str, id: int) -> None:
    """The points of one NAME and ID tie spans together, in any threads or processes of a host."""
    _link("begin", name, id)


def link_step(name: str, id: int) -> None:
    _link("step", name, id)


def link_end(name: str, id: int) -> None:
    _link("end", name, id)


def _link(phase: str, name: str, id: int) -> None:
    number = operator.index(id)
    if _library:
        getattr(_library, "flowfs_link_" + phase)(_encode(name), number)


def enabled() -> bool:
    """Whether spans go anywhere."""
    return _library is not None
