"""Replaces the activations of a model that was not written to take one.

`replace` has the entry points. `trace` runs the example, with `axes` and `inline_formulas` watching
its operations; `selection` chooses among the `call_sites`; `install` puts the new modules in, and
`routing` leads reused and functional calls to them.
"""
