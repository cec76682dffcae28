"""Running a Jinja2 template so that only its author's text becomes YAML.

Each template is rewritten before it is compiled: whatever it would write, other than its own
literal text, goes through `_put`, which leaves a placeholder. Macros and `{% set %}` blocks
return a `_Fragment`, the only thing that `_put` lets through. Text that reaches the output by
any other way is refused.
"""

import json
import os
import re
import traceback
from collections.abc import Callable, Iterable, Mapping, MutableMapping
from pathlib import Path
from typing import Any

import jinja2
from jinja2 import nodes
from jinja2.exceptions import SecurityError
from jinja2.filters import do_indent
from jinja2.runtime import Context
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.visitor import NodeTransformer

from ctrlpy.manifests import errors
from ctrlpy.manifests.errors import ManifestError
from ctrlpy.manifests.files import read_text
from ctrlpy.manifests.output import Json, Output, Place, RefusalError

# Not identifiers, so no template can name them.
_PUT = "<put>"
_LITERAL = "<literal>"
_INDENT = "<indent>"


class _Fragment(str):
    """A piece of output. As a string it has its values in, so any operation makes it a value."""

    __slots__ = ("_source",)
    _source: str


class _Vetted(str):
    """The author's text and placeholders, on their way to the output."""

    __slots__ = ()

    def __str__(self) -> str:
        # Jinja2 calls str() on all it writes.
        return self


def _vetted(piece: str) -> str:
    if isinstance(piece, _Fragment):
        return piece._source
    if not isinstance(piece, _Vetted):
        raise RefusalError("the template writes text in a way that cannot be made safe")
    return piece


def run_template(file: Path, root: Path, variables: Mapping[str, object]) -> Output:
    """`root` is the folder in which included and imported templates are looked up."""
    environment = _Environment(file, root)
    pieces, size = [], 0
    try:
        for piece in environment.compile_file(file, file.name).generate(variables):
            pieces.append(piece := _vetted(piece))
            if (size := size + len(piece)) > errors.MAX_SIZE:
                raise ManifestError(f"its output is {errors.TOO_LARGE}", str(file))
    except ManifestError:
        raise
    except jinja2.TemplateSyntaxError as error:
        problem = f"invalid template: {environment.redacted(error.message or '')}"
        raise ManifestError(problem, error.filename or str(file), error.lineno) from None
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        ours = [(f.filename, f.lineno) for f in frames if f.filename in environment.sources]
        source, line = ours[-1] if ours else (str(file), None)
        raise ManifestError(_explain(error, environment), source, line) from None
    environment.output.text = "".join(pieces)
    return environment.output


def _explain(error: Exception, environment: "_Environment") -> str:
    if isinstance(error, RefusalError):
        return str(error)
    if isinstance(error, jinja2.TemplateNotFound):
        return f"there is no template {error.name!r} inside {environment.root}"
    if isinstance(error, jinja2.UndefinedError | SecurityError):
        return environment.redacted(str(error))
    if isinstance(error, RecursionError):
        return "the template nests or calls itself too deeply"
    # Python's own messages often quote their operands.
    return f"an expression failed with {type(error).__name__}; check the types of its values"


class _Undefined(jinja2.StrictUndefined):
    __slots__ = ()

    def __init__(self, hint: str | None = None, *args: Any, **kwargs: Any) -> None:
        super().__init__(hint, *args, **kwargs)
        if not isinstance(self._undefined_name, str | None):
            # In quotes, a key that came from a value is redacted like any other.
            self._undefined_name = str(self._undefined_name)

    # Else a list that holds it could be turned into the text "[Undefined]".
    __repr__ = jinja2.StrictUndefined._fail_with_undefined_error


class _Environment(ImmutableSandboxedEnvironment):
    def __init__(self, file: Path, root: Path) -> None:
        super().__init__(
            loader=_Loader(), undefined=_Undefined, keep_trailing_newline=True, optimized=False
        )
        self.root = root
        self.output = Output(str(file))
        self.sources: dict[str, str] = {}
        self.filters.update({_PUT: self._put, _LITERAL: self._literal, _INDENT: self._indent})
        self.filters.update(tojson=self._tojson, trim=self._trim)

    def compile_file(
        self, file: Path, name: str, globals: MutableMapping[str, Any] | None = None
    ) -> jinja2.Template:
        source = str(file)
        text = self.sources[source] = read_text(file)
        if "\0" in text:
            line = text.count("\n", 0, text.index("\0")) + 1
            raise ManifestError("holds a control character, which YAML forbids", source, line)
        tree = _Rewriter(source, self.output).visit(self.parse(text, name, source))
        code = self.compile(tree.set_environment(self), name, source)
        return self.template_class.from_code(self, code, globals or self.make_globals(None))

    def redacted(self, message: str) -> str:
        """Keeps a quoted name only if it stands in a template: in `a[b]`, it is a value."""

        def redact(found: re.Match[str]) -> str:
            name = found[0][1:-1]
            if re.fullmatch(r"[\w.]+ object|end of [a-z ]+|end[a-z]+|elif|else", name):
                return found[0]
            word = re.compile(rf"(?<!\w){re.escape(name)}(?!\w)")
            return found[0] if any(map(word.search, self.sources.values())) else "(a value)"

        return re.sub(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\"""", redact, message)

    def concat(self, pieces: Iterable[str]) -> _Fragment:
        """Jinja2 joins the output of every macro and block with this."""
        source = "".join(map(_vetted, pieces))
        if len(source) > errors.MAX_SIZE:
            raise RefusalError(f"the output is {errors.TOO_LARGE}")
        fragment = _Fragment(self.output.as_text(source))
        fragment._source = source
        return fragment

    @jinja2.pass_context
    def call_block(
        self, context: Context, place: Place, callee: Any, /, *args: Any, **kwargs: Any
    ) -> str:
        return self._put(context, self.call(context, callee, *args, **kwargs), place)

    # Taking the context keeps Jinja2 from running a filter once, at compile time.
    @jinja2.pass_context
    def _put(self, _: Context, value: object, place: Place) -> str:
        if isinstance(value, _Fragment):
            return _Vetted(value._source)
        if type(value) is jinja2.Undefined:
            # What `a if b` gives when b is false.
            return _Vetted()
        if isinstance(value, jinja2.environment.TemplateModule):
            raise RefusalError("an imported template is not a value; use include or its macros")
        return _Vetted(self.output.placeholder(value, Place(*place)))

    @jinja2.pass_context
    def _literal(self, _: Context, text: str) -> str:
        return _Vetted(text)

    @jinja2.pass_context
    def _indent(self, _: Context, value: Any, place: Place, /, *args: Any, **kwargs: Any) -> str:
        """Indents the author's text. A value needs none to stay inside a block scalar."""
        width = args[0] if args else kwargs.get("width", 4)
        if isinstance(width, str) and width.strip(" "):
            return do_indent(str(value), *args, **kwargs)
        if isinstance(value, _Fragment):
            source = value._source
        else:
            source = self.output.placeholder(value, Place(*place), indented=True)
        fragment = _Fragment(do_indent(self.output.as_text(source), *args, **kwargs))
        fragment._source = do_indent(source, *args, **kwargs)
        return fragment

    def _trim(self, value: object, chars: str | None = None) -> str:
        if not isinstance(value, _Fragment) or chars is not None:
            return str(value).strip(chars)
        fragment = _Fragment(value.strip())
        fragment._source = value._source.strip()
        return fragment

    def _tojson(self, value: object, indent: int | None = None) -> Json:
        plain = self.output.plain(value)
        text = Json(json.dumps(plain, indent=indent, sort_keys=True))
        text.value = plain
        return text


class _Loader(jinja2.BaseLoader):
    def load(
        self,
        environment: jinja2.Environment,
        name: str,
        globals: MutableMapping[str, Any] | None = None,
    ) -> jinja2.Template:
        assert isinstance(environment, _Environment)
        file = environment.root.joinpath(*jinja2.loaders.split_template_path(name))
        if not os.path.isfile(file):
            raise jinja2.TemplateNotFound(name)
        return environment.compile_file(file, name, globals)


class _Rewriter(NodeTransformer):
    """Routes what a template writes: its text, `{{ }}`, filter blocks and call blocks."""

    def __init__(self, source: str, output: Output) -> None:
        self._source = source
        self._output = output

    def get_visitor(self, node: nodes.Node) -> Callable[..., nodes.Node]:
        return self._rewrite

    def _rewrite(self, node: nodes.Node) -> nodes.Node:
        self.generic_visit(node)
        match node:
            case nodes.Output():
                node.nodes = [self._written(child) for child in node.nodes]
            case nodes.FilterBlock():
                node.filter = self._through_put(node.filter)
            case nodes.CallBlock():
                node.call.args = [self._place(node), node.call.node, *node.call.args]
                node.call.node = nodes.EnvironmentAttribute("call_block", lineno=node.lineno)
            case nodes.Filter(name="indent"):
                node.name, node.args = _INDENT, [self._place(node), *node.args]
            case nodes.EvalContextModifier():
                self._refuse(node, "autoescape is for HTML; values here need no escaping")
            case nodes.Include() | nodes.Import() | nodes.FromImport() | nodes.Extends():
                if not isinstance(node.template, nodes.Const):
                    self._refuse(node, "name the template literally, and choose with {% if %}")
        return node

    def _written(self, node: nodes.Expr) -> nodes.Expr:
        if not isinstance(node, nodes.TemplateData):
            return self._through_put(node)
        # Marks go after the indentation and not on blank lines, so `indent` and `trim` work.
        lines = node.data.split("\n")
        for index, line in enumerate(lines):
            if text := line.lstrip():
                mark = self._output.line_mark(Place(self._source, node.lineno + index))
                lines[index] = line.removesuffix(text) + mark + text
        marked = nodes.Const("\n".join(lines), lineno=node.lineno)
        return nodes.Filter(marked, _LITERAL, [], [], None, None, lineno=node.lineno)

    def _through_put(self, node: nodes.Expr) -> nodes.Filter:
        return nodes.Filter(node, _PUT, [self._place(node)], [], None, None, lineno=node.lineno)

    def _place(self, node: nodes.Node) -> nodes.Const:
        return nodes.Const((self._source, node.lineno), lineno=node.lineno)

    def _refuse(self, node: nodes.Node, problem: str) -> None:
        raise ManifestError(problem, self._source, node.lineno)
