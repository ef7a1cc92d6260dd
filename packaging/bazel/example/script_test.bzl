"""A minimal sh_test, so that the example depends on plugin_shim alone."""

def _impl(ctx):
    script = ctx.actions.declare_file(ctx.label.name)
    ctx.actions.symlink(output = script, target_file = ctx.file.src, is_executable = True)
    runfiles = ctx.runfiles(ctx.files.data).merge_all([dep[DefaultInfo].default_runfiles for dep in ctx.attr.data])
    return [DefaultInfo(executable = script, runfiles = runfiles)]

script_test = rule(
    implementation = _impl,
    attrs = {
        "src": attr.label(allow_single_file = True),
        "data": attr.label_list(allow_files = True),
    },
    test = True,
)
