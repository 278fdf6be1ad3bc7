"""Read a server's content: its resources, resource templates and prompts.

A read is treated as the call of a tool that is named after the request, such as `prompts/get review` or
`resources/read note://{id}`. So probes, the lock and the audit's checks handle content with the code that handles
tools.
"""
