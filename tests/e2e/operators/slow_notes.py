"""The operator of notes.py, with imports that take long."""

import runpy
import time

import ctrlpy

print("importing", ctrlpy.__name__, flush=True)
time.sleep(20)
runpy.run_module("notes", run_name="__main__", alter_sys=True)
