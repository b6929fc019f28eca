"""Names that would act if anything took them for markup, and secrets that no output may hold."""

# A telemetry line ends a name at a space, and its colours are removed, so the node's name has neither.
NODE = "</script><script>hacked=1</script>$x$**b**\"'\x1bc-0"
KERNEL = "$y$\x1b[2J[red]`c`\"'</script><img src=x onerror=hacked=1><!--{{7*7}}"
SECRETS = {"key": "sk-secret-key", "token": "hf_secret_token", "host": "secret-node-17", "process": "secret_daemon"}


def shown(name):
    return name.replace("\x1b", "\\x1b")
