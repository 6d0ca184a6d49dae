"""The statistical methods: the test, parameter importance and the pruning audit."""
