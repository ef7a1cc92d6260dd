"""Chooses the binary behind @plugin_shim//:shim: a release tarball, or the one on PATH."""

def _binary_impl(ctx):
    if ctx.attr.urls:
        # A tarball's one directory is named as the tarball is.
        prefix = ctx.attr.urls[0].rpartition("/")[2].removesuffix(".tar.gz")
        ctx.download_and_extract(ctx.attr.urls, sha256 = ctx.attr.sha256, stripPrefix = prefix)
    else:
        ctx.getenv("PATH")  # look again when it changes
        found = ctx.which("shim")
        if not found:
            fail("shim is not on PATH: install plugin-shim, or name a tarball with shim.archive() in MODULE.bazel")
        ctx.watch(found)

        # A copy, since a sandbox may hide the place that a link would point to.
        copy = ctx.execute(["install", "-D", found, "bin/shim"])
        if copy.return_code:
            fail(copy.stderr)
    ctx.file("BUILD.bazel", 'exports_files(["bin/shim"])\n')

_binary = repository_rule(
    implementation = _binary_impl,
    attrs = {"urls": attr.string_list(), "sha256": attr.string()},
)

def _shim_impl(ctx):
    # The root module comes first, so its choice wins.
    archives = [tag for module in ctx.modules for tag in module.tags.archive]
    if archives:
        _binary(name = "plugin_shim_binary", urls = archives[0].urls, sha256 = archives[0].sha256)
    else:
        _binary(name = "plugin_shim_binary")

shim = module_extension(
    implementation = _shim_impl,
    tag_classes = {
        "archive": tag_class(
            doc = "Takes the binary from a tarball that packaging/build made.",
            attrs = {
                "urls": attr.string_list(mandatory = True, allow_empty = False),
                "sha256": attr.string(mandatory = True, doc = "As in SHA256SUMS."),
            },
        ),
    },
)
