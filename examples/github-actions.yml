# Copy this to .github/workflows/mcp.yml, and list toolvet in your requirements.
name: MCP servers
on:
  pull_request:
  schedule:
    - cron: "17 5 * * *"
permissions:
  contents: read
jobs:
  check:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.13"
      - run: pip install -r requirements.txt
      - name: Allow the sandbox, which explored probes need
        run: |
          sudo apt-get update
          sudo apt-get install -y bubblewrap strace
          sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      # --download lets npx and uvx fetch a server for the sandbox. For uvx, also list uv in your requirements.
      - run: toolvet check --download --markdown "$GITHUB_STEP_SUMMARY" --html toolvet.html
      - if: failure()
        uses: actions/upload-artifact@v5
        with:
          name: toolvet
          path: toolvet.html
