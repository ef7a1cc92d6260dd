"""Rules that run a go-plugin host, or a script that starts hosts, under `shim run`."""

# The runfiles lie beside the launcher when it is a tool or is run by Bazel, and around it when it is another
# target's data. Its variables have a prefix, so that they change none of the host's.
_LAUNCHER = """
case $0 in /*) _shim_self=$0 ;; *) _shim_self=$PWD/$0 ;; esac
for _shim_dir in "$_shim_self.runfiles" "${{_shim_self%.runfiles/*}}.runfiles" "${{RUNFILES_DIR:-}}"; do
	if {all_exist}; then
		export RUNFILES_DIR="$_shim_dir"
		unset RUNFILES_MANIFEST_FILE
		exec {command}
	fi
done
"""

_NO_RUNFILES = """
echo "$0: can't find its runfiles" >&2
exit 125
"""

# A rule that takes the launcher as one file gives it no runfiles. So copies of those that it needs follow the script,
# and $_shim_sizes has their sizes. Both lists start with the last copy.
_UNPACK = """
_shim_dir=$(mktemp -d) || exit 125
trap 'rm -rf "$_shim_dir"' EXIT
trap : HUP INT QUIT TERM
(
	from_end=0
	for file in {files}; do
		size=${{_shim_sizes%%,*}}
		_shim_sizes=${{_shim_sizes#*,}} from_end=$((from_end + size))
		mkdir -p "${{file%/*}}" && tail -c "$from_end" "$0" 2>/dev/null | head -c "$size" >"$file"
		[ "$(wc -c <"$file")" -eq "$size" ] && chmod +x "$file" || exit
	done
) || {{ echo "$0: can't unpack itself in $_shim_dir" >&2; exit 125; }}
{command}
exit
"""

# Its arguments are the output, the script, and the files to copy.
_PACK = """
set -eu
output=$1 script=$2 sizes=
shift 2
for file; do sizes=$(($(wc -c <"$file"))),$sizes; done
{ printf '#!/bin/sh\\n_shim_sizes=%s\\n' "$sizes"; cat "$script" "$@"; } >"$output"
chmod +x "$output"
"""

def _quote(word):
    return "'" + word.replace("'", "'\\''") + "'"

def _runfile(ctx, short_path):
    if short_path.startswith("../"):
        return short_path.removeprefix("../")
    return ctx.workspace_name + "/" + short_path

def _word(ctx, file):
    return '"$_shim_dir"/' + _quote(_runfile(ctx, file.short_path))

def _needed(ctx):
    return [ctx.executable._shim, ctx.executable.host] + ctx.files.policy

def _command(ctx):
    words = ["env"] if ctx.attr.env else []
    for name, value in ctx.attr.env.items():
        value = ctx.expand_make_variables("env", ctx.expand_location(value, ctx.attr.data), {})
        words.append(_quote(name + "=" + value))
    words += [_word(ctx, ctx.executable._shim), "run"]
    if ctx.file.policy:
        words += ["--policy", _word(ctx, ctx.file.policy)]
    return " ".join(words + [_quote(flag) for flag in ctx.attr.flags] + ["--", _word(ctx, ctx.executable.host), '"$@"'])

def _script(ctx):
    all_exist = " && ".join(["[ -e %s ]" % _word(ctx, file) for file in _needed(ctx)])
    return _LAUNCHER.format(all_exist = all_exist, command = _command(ctx))

def _beside_host(ctx):
    """Returns links that give the host its runfiles in $0.runfiles, where a script may look for them."""
    host = ctx.attr.host[DefaultInfo]
    if not host.files_to_run.runfiles_manifest:
        return {}
    own = host.default_runfiles
    links = {_runfile(ctx, file.short_path): file for file in own.files.to_list()}
    links |= {_runfile(ctx, link.path): link.target_file for link in own.symlinks.to_list()}
    links |= {link.path: link.target_file for link in own.root_symlinks.to_list()}
    directory = _runfile(ctx, ctx.executable.host.short_path) + ".runfiles/"
    return {directory + path: file for path, file in links.items()}

def _providers(ctx, launcher):
    runfiles = ctx.runfiles(_needed(ctx) + ctx.files.data, root_symlinks = _beside_host(ctx))
    runfiles = runfiles.merge_all([dep[DefaultInfo].default_runfiles for dep in [ctx.attr.host] + ctx.attr.data])
    host_env = [ctx.attr.host[RunEnvironmentInfo]] if RunEnvironmentInfo in ctx.attr.host else []
    return [DefaultInfo(executable = launcher, runfiles = runfiles)] + host_env

def _binary_impl(ctx):
    launcher, script = ctx.actions.declare_file(ctx.label.name), ctx.actions.declare_file(ctx.label.name + ".launcher")
    files = " ".join([_word(ctx, file) for file in reversed(_needed(ctx))])
    ctx.actions.write(script, _script(ctx) + _UNPACK.format(files = files, command = _command(ctx)))
    ctx.actions.run_shell(
        command = _PACK,
        arguments = [file.path for file in [launcher, script] + _needed(ctx)],
        inputs = depset([script] + _needed(ctx)),
        outputs = [launcher],
        mnemonic = "ShimBinary",
        use_default_shell_env = True,
    )
    return _providers(ctx, launcher)

def _test_impl(ctx):
    launcher = ctx.actions.declare_file(ctx.label.name)
    ctx.actions.write(launcher, "#!/bin/sh" + _script(ctx) + _NO_RUNFILES, is_executable = True)
    return _providers(ctx, launcher)

_ATTRS = {
    "host": attr.label(
        doc = "The host, or a script that starts hosts.",
        mandatory = True,
        allow_files = True,
        executable = True,
        cfg = "target",
    ),
    "flags": attr.string_list(doc = "Flags for `shim run`."),
    "env": attr.string_dict(doc = "Variables for shim and the host, with $(rootpath) and the like expanded."),
    "policy": attr.label(doc = "A policy file, for `shim run --policy`.", allow_single_file = True),
    "data": attr.label_list(doc = "Files needed at run time.", allow_files = True),
    "_shim": attr.label(default = "//:shim", allow_files = True, executable = True, cfg = "target"),
}

shim_binary = rule(
    doc = "The host under `shim run`. Use it wherever the host itself would be used.",
    implementation = _binary_impl,
    attrs = _ATTRS,
    executable = True,
)

shim_test = rule(
    doc = "A test that passes when the host succeeds under `shim run`.",
    implementation = _test_impl,
    attrs = _ATTRS,
    test = True,
)
