"""The modules of bench/gpu, which runs every test and benchmark that needs a GPU.

bundle     packs the programs and the tests into a folder that can be copied anywhere
machine    sets up the environment on the machine that the bundle was copied to
parts      lists the jobs, and their time limits
runner     runs the jobs, and saves the results
process    runs one command until a deadline
results    decides whether a job passed
markdown   writes the results as tables for the manual
units      formats sizes and times
"""
