"""Proposes to move a failing channel's traffic to a backup. The traffic moves only after a person approves.

The steps of one failover, from alert to push:

1. `proposals`: a PaymentChannelDegraded incident opens a failover, which is proposed once a backup qualifies.
2. `guard`: pure rules decide whether a backup qualifies. `guard_reader` reads their inputs.
3. `decisions`: a person approves, the guard is evaluated again, and weight 0 is stored with a pending push.
4. `delivery`: the process that acquires the lease pushes the weight. `worker` retries a push that failed.
5. `recovery`: if Redis loses a decision, a process that has it cached stores it again.

`factory` constructs these steps for the entry points, which are `component` (the server) and `cli`.
"""
