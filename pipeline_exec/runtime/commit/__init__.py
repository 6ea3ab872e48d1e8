"""Publishing a phase's outputs all together or not at all.

A run notes each staging place in its state file before it creates it. To commit, it adds a journal of steps to that
file. A state file with no journal is rolled back, and one with a journal is rolled forward, by whoever finds it.
"""
