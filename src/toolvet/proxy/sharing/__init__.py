"""Let one decision about a server hold for a team, and in each of a user's worktrees.

signatures.py     signs and verifies in OpenSSH's format
trust.py          keeps the keys that this user trusts, and the newest decisions that they have seen
decision_file.py  reads and writes the signed file that a project commits
conditions.py     says whether a project still has the entry, the policy and the lock that were signed
access.py         takes this machine's paths out of a server's access, and puts another machine's in
signing.py        turns an approval or a revocation into a signed decision
receiving.py      checks a signed decision, and turns it back into an approval
worktrees.py      finds the checkouts of one repository
own_decisions.py  shares a user's own decisions between those checkouts
in_force.py       chooses between the user's own decision and the signed one
signed_edits.py   confirms the edits of a configuration that a trusted signature covers
status.py         says who decided what, and when
"""
