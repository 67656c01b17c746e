"""The middleware `csoai_governance`, which puts every function of a NAT workflow behind the gate.

It translates for `csoai_extras.gate`, and decides nothing. In the order of a workflow's life:

    entry.py       opens the gate and the trail that the config names
    builders.py    finds each function as NAT builds it
    limits.py      says which functions cannot be governed
    functions.py   takes each start of a function to the gate
    arguments.py   turns a function's input into the arguments that rules see
    approval.py    puts the gate's questions to NAT's user
"""
