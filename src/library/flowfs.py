"""Spans: a program's own named operations, in the trace of flowfs.

    with flowfs.span("epoch", n=3, timeout=600):
        for batch in flowfs.each(loader, "batch"):
            ...

This file needs only Python 3.6, and may be copied into a project. Without flowfs it does nothing.
"""
import atexit
import ctypes
import functools
import inspect
import operator
import os
import shlex
import subprocess
import sys
import threading
import types
import warnings
from typing import (Any, AsyncIterable, AsyncIterator, Callable, Dict, Iterable, Iterator, List,
                    Optional, Tuple, TypeVar, overload)

__all__ = ["span", "each", "values", "deadline", "link_begin", "link_step", "link_end", "enabled"]

_T = TypeVar("_T")
_Settings = Tuple[bytes, bytes, float, Dict[str, Any]]  # comp, name, timeout and values

_Handle = ctypes.c_uint64 * 8  # a struct loose_span, which starts with its flow
_SPAN, _TEXT, _INT = ctypes.c_void_p, ctypes.c_char_p, ctypes.c_int64
_SIGNATURES = {
    "loose_begin": [_INT, _SPAN, _TEXT, _TEXT],
    "loose_show": [_INT, _SPAN],
    "loose_int": [None, _SPAN, _TEXT, _INT],
    "loose_text": [None, _SPAN, _TEXT, _TEXT],
    "loose_deadline": [ctypes.c_bool, _SPAN, ctypes.c_double],
    "loose_end": [None, _SPAN, _INT, ctypes.c_bool],
    "loose_lend": [_INT],
    "link_begin": [None, _TEXT, _INT],
    "link_step": [None, _TEXT, _INT],
    "link_end": [None, _TEXT, _INT],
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
        library = ctypes.PyDLL(None)  # the shortcut's, or one that the program is linked with
        try:
            if not hasattr(library, "flowfs_loose_begin"):
                library = ctypes.PyDLL("libflowfs.so.1")
        except OSError:
            pass
        if not hasattr(library, "flowfs_loose_begin"):
            library = ctypes.PyDLL(_carried_library())
        for name, (result, *arguments) in _SIGNATURES.items():
            function = getattr(library, "flowfs_" + name)
            function.argtypes, function.restype = arguments, result
    except (OSError, AttributeError, subprocess.SubprocessError) as error:
        print(f"flowfs: no spans from Python, since libflowfs does not load: {error}",
              file=sys.stderr)
        return None
    return library if library.flowfs_enabled() else None


_library = _load()
_socket = os.environ.get("FLOWFS_SPANS")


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


class _Thread:
    def __init__(self) -> None:
        self.shown = None  # type: Optional[_Open]
        self.cpu_ns = 0  # when that last changed


class _Local(threading.local):
    """Before Python 3.7 it also stands in for a context variable."""

    def __init__(self) -> None:
        self.thread = _Thread()
        self.value = None  # type: Any

    def get(self) -> Any:
        return self.value

    def set(self, value: object) -> None:
        self.value = value


_local = _Local()
try:
    import contextvars
    _current = contextvars.ContextVar("flowfs", default=None)  # type: Any
except ImportError:
    _current = _local


def _nearest(use: "Optional[_Open]") -> "Optional[_Open]":
    while use and use.ended:
        use = use.outer
    return use


def _switch(thread: _Thread, use: "Optional[_Open]", cpu_ns: int) -> None:
    left = thread.shown
    if left and left.thread is thread:
        left.cpu_ns += cpu_ns - thread.cpu_ns
    thread.shown, thread.cpu_ns = use, cpu_ns


def _show(use: "Optional[_Open]") -> "Optional[_Open]":
    """Puts the thread's requests in the nearest span that is still open, and returns that."""
    thread, use = _local.thread, _nearest(use)
    if use is not thread.shown:
        if use and use.thread is not thread:
            use.lend()
        _switch(thread, use, _library.flowfs_loose_show(use and use.handle))
    return use


class _Open:
    """One use of a span. With only a flow, it stands for a span of another process."""

    outer = None  # type: Optional[_Open]
    thread = None  # type: Optional[_Thread]
    ended = lent = False
    cpu_ns = inner_count = 0

    def __init__(self, flow: int = 0):
        self.handle = _Handle(flow)

    def __reduce__(self) -> Any:
        return _Open, (self.handle[0],)

    def begin(self, settings: _Settings) -> "_Open":
        comp, name, timeout, named = settings
        self.outer, self.thread = _show(_current.get()), _local.thread
        _switch(_local.thread, self, _library.flowfs_loose_begin(self.handle, comp, name))
        _current.set(self)
        _unended[self] = None
        if self.outer:
            self.outer.inner_count += 1
        self.send(named)
        if timeout:
            self.allow(timeout)
        return self

    def send(self, named: Dict[str, Any]) -> None:
        for key, value in named.items():
            (_library.flowfs_loose_text if isinstance(value, bytes) else _library.flowfs_loose_int)(
                self.handle, _encode(key), value)

    def allow(self, seconds: float) -> None:
        if not _library.flowfs_loose_deadline(self.handle, seconds) and seconds:
            warnings.warn("flowfs: over 1,024 spans are open, and further ones have no deadline")

    def lend(self) -> None:
        """Something may outlast it, so the daemon must hear of its end, and of those around."""
        use = self  # type: Optional[_Open]
        while use and not use.lent:
            use.lent, use = True, use.outer

    def end(self, error: Optional[type] = None) -> None:
        if self.ended:
            return
        if error and not issubclass(error, (GeneratorExit, StopIteration, StopAsyncIteration)):
            self.send({"exception": _encode(error.__name__)})
        if self.inner_count or self.thread is not _local.thread:
            self.lend()
        if self.outer:
            self.outer.inner_count -= 1
        self.ended, self.outer = True, _nearest(self.outer)
        _unended.pop(self, None)
        _show(_current.get())
        _library.flowfs_loose_end(self.handle, self.cpu_ns, self.lent)
        if self.outer and self.outer.thread is self.thread:
            self.outer.cpu_ns += self.cpu_ns


_unended = {}  # type: Dict[_Open, None]


class span:
    """A named span, as a context manager or a decorator.

    TIMEOUT is its deadline in seconds, and further keywords are its values.
    """

    # The two underscores leave "name" free for a value.
    def __init__(__self, __name: str, *, comp: str = "python", timeout: Optional[float] = None,
                 **values: object):
        if callable(__name):
            raise TypeError('a span needs a name: @flowfs.span("name")')
        allowed = float(timeout or 0)
        __self._uses = {}  # type: Dict[_Open, None]
        if _library:
            __self._settings = (_encode(comp), _encode(__name), allowed,
                                {key: _plain(value) for key, value in values.items()})

    def __enter__(self) -> "span":
        if _library:
            self._uses[_Open().begin(self._settings)] = None
        return self

    def __exit__(self, error: Optional[type], *details: object) -> None:
        if not self._uses:
            return
        use = _current.get()
        while use and use not in self._uses:
            use = use.outer
        use = use or list(self._uses)[-1]
        self._uses.pop(use, None)
        use.end(error)

    def __call__(self, target: _T) -> _T:
        """A span for each call, or for each step of a generator."""
        return _decorate(self._settings, target) if _library else target


def _within(settings: _Settings) -> span:
    made = span.__new__(span)
    made._settings, made._uses = settings, {}
    return made


class _Unstarted:
    """Without this, a task that is cancelled before its first step would leave a warning."""

    def __init__(self, coroutine: Any):
        self.coroutine = coroutine

    def __del__(self) -> None:
        if not getattr(self.coroutine, "cr_running", False):
            self.coroutine.close()


async def _wait(settings: _Settings, held: _Unstarted) -> Any:
    with _within(settings):
        return await held.coroutine


def _step(settings: _Settings, generator: Any) -> Any:
    step, argument = generator.send, None
    while True:
        try:
            with _within(settings):
                held = [step(argument)]
        except StopIteration as stop:
            return stop.value
        try:
            step, argument = generator.send, (yield held.pop())
        except BaseException as error:
            step, argument = generator.throw, error


@types.coroutine
def _step_awaitable(settings: _Settings, generator: Any) -> Any:
    with _within(settings):
        return (yield from generator)


async def _step_async(settings: _Settings, generator: Any) -> Any:
    # The loop must not close both this and the inner one when it shuts down.
    hooks = sys.get_asyncgen_hooks()
    sys.set_asyncgen_hooks(None, lambda _: None)
    step = generator.asend(None)
    sys.set_asyncgen_hooks(*hooks)
    while True:
        try:
            with _within(settings):
                held = [await step]
        except StopAsyncIteration:
            return
        try:
            step = generator.asend((yield held.pop()))
        except BaseException as error:
            step = generator.athrow(error)


def _runs_later(target: Any) -> bool:
    while isinstance(target, functools.partial):
        target = target.func
    return any(test(function) for function in (target, type(target).__call__) for test in (
        inspect.iscoroutinefunction, inspect.isgeneratorfunction, inspect.isasyncgenfunction))


class _Decorated:
    """Stands for a callable in all but its calls, down to its class, attributes and pickles."""

    __slots__ = ("_flowfs", "__weakref__")

    def __getattribute__(self, name: str) -> Any:
        if name in ("_flowfs", "__call__", "__get__", "__reduce_ex__"):
            return object.__getattribute__(self, name)
        return getattr(object.__getattribute__(self, "_flowfs")[1], name)

    def __call__(*args: Any, **kwargs: Any) -> Any:
        settings, target, runs_later = object.__getattribute__(args[0], "_flowfs")
        if not runs_later:
            with _within(settings):
                return target(*args[1:], **kwargs)
        made = target(*args[1:], **kwargs)
        if inspect.iscoroutine(made):
            result = _wait(settings, _Unstarted(made))  # type: Any
        elif inspect.isgenerator(made):
            result = (_step_awaitable if inspect.isawaitable(made) else _step)(settings, made)
        elif inspect.isasyncgen(made):
            result = _step_async(settings, made)
        else:
            return made
        named = made  # type: Any
        result.__name__, result.__qualname__ = named.__name__, named.__qualname__
        return result

    def __reduce_ex__(self, protocol: Any) -> Any:
        found, name = sys.modules.get(self.__module__), getattr(self, "__qualname__", "")
        for part in name.split("."):
            found = getattr(found, part, None)
        return name if found is self else (_decorate, self._flowfs[:2])

    def __set_name__(self, owner: type, name: str) -> None:
        target = self._flowfs[1]
        if name in ("__init_subclass__", "__class_getitem__") and inspect.isfunction(target):
            setattr(owner, name, classmethod(self))  # as Python does for a true function
        elif hasattr(type(target), "__set_name__"):
            target.__set_name__(owner, name)


def _bind(self: _Decorated, instance: object, owner: Optional[type] = None) -> Any:
    settings, target, _ = self._flowfs
    bound = type(target).__get__(target, instance, owner)
    if inspect.ismethod(bound) and bound.__func__ is target:
        return types.MethodType(self, bound.__self__)
    return self if bound is target else _decorate(settings, bound) if callable(bound) else bound


@functools.lru_cache(None)
def _decorated_class(kind: Any) -> Any:
    """Python looks for special methods in the class."""
    def forward(name: str) -> Any:
        method = getattr(kind, name)
        if issubclass(kind, type):  # a class's own attributes are those of its instances
            return lambda self, *args, **kwargs: method(self._flowfs[1], *args, **kwargs)
        return method and (
            lambda self, *args, **kwargs: getattr(self._flowfs[1], name)(*args, **kwargs))

    own = {*vars(_Decorated), "__class__", "__new__", "__init__", "__del__", "__getattr__",
           "__init_subclass__", "__subclasshook__", "__class_getitem__"}
    members = {name: _bind if name == "__get__" else forward(name) for name in dir(kind)
               if name[:2] == name[-2:] == "__" and name not in own and
               (name == "__hash__" or inspect.isroutine(getattr(kind, name, None)))}
    return type(kind.__name__, (_Decorated,), {**members, "__slots__": ()})


def _decorate(settings: _Settings, target: Any) -> Any:
    if not _library:
        return target
    if isinstance(target, (staticmethod, classmethod)):
        return type(target)(_decorate(settings, target.__func__))
    if isinstance(target, property):
        for part, copy in ("fget", "getter"), ("fset", "setter"), ("fdel", "deleter"):
            if getattr(target, part):
                target = getattr(target, copy)(_decorate(settings, getattr(target, part)))
    elif isinstance(target, type) and target.__flags__ & 0x300 == 0x200:  # can be changed
        if inspect.isfunction(vars(target).get("__init__")):
            setattr(target, "__init__", _decorate(settings, vars(target)["__init__"]))
    elif callable(target):
        decorated = _decorated_class(type(target))()  # type: ignore
        object.__setattr__(decorated, "_flowfs", (settings, target, _runs_later(target)))
        return decorated
    elif type(target).__module__ == "functools":  # as cached_property and partialmethod are
        target.func = _decorate(settings, target.func)
    return target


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


def values(**named: object) -> None:
    """Gives values to the innermost span. Whole numbers stay numbers, and the rest become text."""
    use = _nearest(_current.get())
    if use:
        use.send({key: _plain(value) for key, value in named.items()})


def deadline(seconds: Optional[float]) -> None:
    """Sets the innermost span's deadline, counted from its start. None or 0 removes it."""
    allowed, use = float(seconds or 0), _nearest(_current.get())
    if use:
        use.allow(allowed)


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
        _show(_current.get())
        getattr(_library, "flowfs_link_" + phase)(_encode(name), number)


def enabled() -> bool:
    """Whether spans go anywhere."""
    return _library is not None


# The rest takes the current span along to where its work is done: tasks, pools and commands.

def _lend() -> int:
    """The flow of the innermost span, of Python or C. 0 if the whole process lies in it."""
    use = _show(_current.get())
    if use:
        use.lend()
    return int(_library.flowfs_loose_lend())


class _Errand:
    """Work for a pool, which is done in the span that submitted it."""

    def __init__(self, function: Callable[..., Any], use: _Open):
        self.function, self.use = function, use

    def __call__(*args: Any, **kwargs: Any) -> Any:
        self, before = args[0], _current.get()
        try:
            if _library:
                _current.set(_show(self.use))
            return self.function(*args[1:], **kwargs)
        finally:
            _current.set(before)
            _show(before)


def _submitting(__submit: Any, *args: Any, **kwargs: Any) -> Any:
    flow = _lend()
    if flow:
        use = _nearest(_current.get()) or _Open(flow)
        if len(args) > 1:
            args = (args[0], _Errand(args[1], use), *args[2:])
        elif "func" in kwargs:
            kwargs["func"] = _Errand(kwargs["func"], use)
    return __submit(*args, **kwargs)


def _running(run: Any, handle: Any) -> Any:
    """One step of a task, or a callback."""
    _show(handle._context.get(_current))
    try:
        return run(handle)
    finally:
        _show(_current.get())


def _creating(create: Any, *args: Any, **kwargs: Any) -> Any:
    """An eager task takes its first step at once."""
    try:
        return create(*args, **kwargs)
    finally:
        _show(_current.get())


def _call_back(callback: Any, *args: Any) -> None:
    before = _local.thread.shown
    _show(_current.get())
    try:
        callback(*args)
    finally:
        _show(before)


def _scheduling(call_soon: Any, loop: Any, callback: Any, *args: Any, **kwargs: Any) -> Any:
    return call_soon(loop, _call_back, callback, *args, **kwargs)


def _environment(given: Optional[Iterable[bytes]], flow: int) -> List[bytes]:
    if given is None:  # os.environ lacks what C has set
        given, variables = [], ctypes.POINTER(_TEXT).in_dll(ctypes.CDLL(None), "environ")
        while variables and variables[len(given)] is not None:
            given.append(variables[len(given)])
    return [*(each for each in given if not each.startswith(b"_FLOWFS_SPAN=")),
            os.fsencode(f"_FLOWFS_SPAN={_socket}:{flow}")]


def _forking(fork_exec: Any, *args: Any) -> Any:
    flow = _lend()
    return fork_exec(*args[:5], _environment(args[5], flow) if flow else args[5], *args[6:])


def _spawning(spawn: Any, path: Any, words: Any, given: Any, **kwargs: Any) -> Any:
    flow = _lend()
    if flow:
        given = {**(os.environ if given is None else given), "_FLOWFS_SPAN": f"{_socket}:{flow}"}
    return spawn(path, words, given, **kwargs)


def _in_shell(system: Any, command: Any) -> Any:
    """Other threads share the process's environment, so a shell sets the variable."""
    flow = _lend()
    if flow and len(os.fsencode(command)) <= 30000:
        command = (f"export _FLOWFS_SPAN={_socket}:{flow}; "
                   f"exec /bin/sh -c -- {shlex.quote(os.fsdecode(command))} sh")
    return system(command)


_HOOKS = {
    "os": {"system": _in_shell, "posix_spawn": _spawning, "posix_spawnp": _spawning},
    "_posixsubprocess": {"fork_exec": _forking},
    "subprocess": {"_fork_exec": _forking},
    "concurrent.futures.thread": {"ThreadPoolExecutor.submit": _submitting},
    "concurrent.futures.process": {"ProcessPoolExecutor.submit": _submitting},
    "multiprocessing.pool": {f"Pool.{name}": _submitting
                             for name in ("apply_async", "_map_async", "imap", "imap_unordered")},
    "asyncio.events": {"Handle._run": _running} if _current is not _local else {},
    "asyncio.base_events": {"BaseEventLoop.create_task": _creating},
    "uvloop": {"Loop.call_soon": _scheduling, "Loop.create_task": _creating},
}  # type: Dict[str, Dict[str, Any]]


def _hook(owner: Any, path: str, hook: Any) -> None:
    *classes, name = path.split(".")
    for part in classes:
        owner = getattr(owner, part, None)
    original = getattr(owner, name, None)
    if original:
        def hooked(*args: Any, **kwargs: Any) -> Any:
            return hook(original, *args, **kwargs)

        # Under its new home's name it can still be pickled.
        functools.update_wrapper(hooked, original)
        hooked.__module__ = owner.__module__ if classes else owner.__name__
        setattr(owner, name, hooked)


def _adapt(module: Any) -> None:
    for path, hook in _HOOKS.pop(module.__name__, {}).items():
        _hook(module, path, hook)


class _Imports:
    """Adapts those modules when the program imports them."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        finders = sys.meta_path[sys.meta_path.index(self) + 1:] if name in _HOOKS else []
        specs = (each.find_spec(name, path, target) for each in finders
                 if hasattr(each, "find_spec"))
        spec = next(filter(None, specs), None)  # type: Any
        execute = getattr(spec and spec.loader, "exec_module", None)  # type: Any
        if execute:
            def execute_and_adapt(module: Any) -> None:
                execute(module)
                _adapt(module)

            spec.loader.exec_module = execute_and_adapt
        return spec


def _end_all() -> None:
    for use in reversed(list(_unended)):
        if use.thread is _local.thread:
            use.end()


if _library:
    for _name in set(_HOOKS) & set(sys.modules):
        _adapt(sys.modules[_name])
    sys.meta_path.insert(0, _Imports())
    atexit.register(_end_all)
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(before=_lend)
