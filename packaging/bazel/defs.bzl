"""Rules that run a go-plugin host, or a script that starts hosts, under `shim run`."""

# The runfiles lie beside the launcher when it is a tool or is run by Bazel, and
# around it when it is another target's data.
_LAUNCHER = """#!/bin/sh
shim={shim} host={host}
case $0 in /*) self=$0 ;; *) self=$PWD/$0 ;; esac
for runfiles in "$self.runfiles" "${{self%.runfiles/*}}.runfiles" "${{RUNFILES_DIR:-}}"; do
	if [ -e "$runfiles/$shim" ]; then
		exec "$runfiles/$shim" run {policy}{flags} -- "$runfiles/$host" "$@"
	fi
done
echo "$0: can't find its runfiles" >&2
exit 125
"""

def _quote(word):
    return "'" + word.replace("'", "'\\''") + "'"

def _runfile(ctx, file):
    if file.short_path.startswith("../"):
        return file.short_path.removeprefix("../")
    return ctx.workspace_name + "/" + file.short_path

def _impl(ctx):
    launcher = ctx.actions.declare_file(ctx.label.name)
    ctx.actions.write(launcher, is_executable = True, content = _LAUNCHER.format(
        shim = _quote(_runfile(ctx, ctx.executable._shim)),
        host = _quote(_runfile(ctx, ctx.executable.host)),
        policy = '--policy "$runfiles"/%s ' % _quote(_runfile(ctx, ctx.file.policy)) if ctx.file.policy else "",
        flags = " ".join([_quote(flag) for flag in ctx.attr.flags]),
    ))
    runfiles = ctx.runfiles([ctx.executable._shim, ctx.executable.host] + ctx.files.policy + ctx.files.data)
    runfiles = runfiles.merge_all([dep[DefaultInfo].default_runfiles for dep in [ctx.attr.host] + ctx.attr.data])
    return [DefaultInfo(executable = launcher, runfiles = runfiles)]

_ATTRS = {
    "host": attr.label(
        doc = "The host, or a script that starts hosts.",
        mandatory = True,
        allow_files = True,
        executable = True,
        cfg = "target",
    ),
    "flags": attr.string_list(doc = "Flags for `shim run`."),
    "policy": attr.label(doc = "A policy file, for `shim run --policy`.", allow_single_file = True),
    "data": attr.label_list(doc = "Files needed at run time.", allow_files = True),
    "_shim": attr.label(default = "//:shim", allow_files = True, executable = True, cfg = "target"),
}

shim_binary = rule(
    doc = "The host under `shim run`. Use it wherever the host itself would be used.",
    implementation = _impl,
    attrs = _ATTRS,
    executable = True,
)

shim_test = rule(
    doc = "A test that passes when the host succeeds under `shim run`.",
    implementation = _impl,
    attrs = _ATTRS,
    test = True,
)
