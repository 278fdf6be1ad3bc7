"""The supervisor, a helper program that runs outside a confined server's sandbox and follows it with ptrace.

Mounts and namespaces do the confining. The supervisor adds what they cannot do: it reports what was refused, lets git's
hooks start programs that the server may not, and kills a hook at its first refusal, before the hook can pass.

It must act before the system call returns, which rules out strace. Seccomp notification will not do either, because a
signal can make a waiting `open` or `stat` fail with EINTR. The package imports only the standard library, and only
relatively, so that it starts quickly under `python -I -S`.
"""
