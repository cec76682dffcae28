import ast
import gc
import sys
import types

from ctrlpy.codegen import descriptions


def test_docstrings_are_read_although_garbage_formats_a_traceback_meanwhile(tmp_path, monkeypatch):
    """asyncio does that for a task whose error nobody has seen, and it calls `ast.parse`."""

    class Garbage:
        def __del__(self):
            ast.parse("1")
            if littering:
                litter()

    def litter():
        garbage = Garbage()
        garbage.cycle = garbage

    source = "class Lamp:\n" + "".join(f'    f{n}: int\n    "Field {n}."\n' for n in range(500))
    module = types.ModuleType("lamps")
    (file := tmp_path / "lamps.py").write_text(source)
    module.__file__ = str(file)
    monkeypatch.setitem(sys.modules, "lamps", module)
    lamp = type("Lamp", (), {"__module__": "lamps"})
    littering = True
    litter()
    try:
        assert descriptions.of_attribute(lamp, "f499") == "Field 499."
    finally:
        littering = False
        gc.collect()
