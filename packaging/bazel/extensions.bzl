"""Chooses the binary behind @plugin_shim//:shim: a release tarball, or the one on PATH."""

# The platform for which each tarball is built, by the end of its name.
_PLATFORMS = {
    "linux_amd64": "@bazel_tools//src/conditions:linux_x86_64",
    "linux_arm64": "@bazel_tools//src/conditions:linux_aarch64",
}

_EXPORT = 'exports_files(["bin/shim"])\n'

_SELECT = """alias(
    name = "bin/shim",
    actual = select({}, no_match_error = "no shim.archive() in MODULE.bazel is built for this platform"),
    visibility = ["//visibility:public"],
)
"""

def _from_path_impl(ctx):
    ctx.getenv("PATH")  # look again when it changes
    found = ctx.which("shim")
    if not found:
        fail("shim is not on PATH: install plugin-shim, or name a tarball with shim.archive() in MODULE.bazel")
    ctx.watch(found)

    # A copy, since a sandbox may hide the place that a link would point to.
    copy = ctx.execute(["install", "-D", found, "bin/shim"])
    if copy.return_code:
        fail(copy.stderr)
    ctx.file("BUILD.bazel", _EXPORT)

_from_path = repository_rule(implementation = _from_path_impl)

def _directory(urls):
    """Returns the name of a tarball's one directory, which is named as the tarball is."""
    return urls[0].partition("?")[0].rpartition("/")[2].removesuffix(".tar.gz")

def _from_tarball_impl(ctx):
    ctx.download_and_extract(ctx.attr.urls, sha256 = ctx.attr.sha256, stripPrefix = _directory(ctx.attr.urls))
    ctx.file("BUILD.bazel", _EXPORT)

_from_tarball = repository_rule(
    implementation = _from_tarball_impl,
    attrs = {"urls": attr.string_list(), "sha256": attr.string()},
)

def _by_platform_impl(ctx):
    ctx.file("BUILD.bazel", _SELECT.format(ctx.attr.binaries))

_by_platform = repository_rule(implementation = _by_platform_impl, attrs = {"binaries": attr.string_dict()})

def _shim_impl(ctx):
    choices = [module.tags.archive for module in ctx.modules if module.tags.archive]
    if not choices:
        _from_path(name = "plugin_shim_binary")
        return

    # The root module comes first, so its choice wins. Bazel fetches only the tarballs that a build selects.
    binaries = {}
    for archive in choices[0]:
        platform = "_".join(_directory(archive.urls).split("_")[-2:])
        if platform not in _PLATFORMS:
            fail("shim.archive(): keep the tarball's file name, which ends in _linux_amd64.tar.gz or " +
                 "_linux_arm64.tar.gz, unlike " + archive.urls[0])
        if _PLATFORMS[platform] in binaries:
            fail("shim.archive() is given twice for %s: put mirrors in one list of urls" % platform)
        _from_tarball(name = "plugin_shim_" + platform, urls = archive.urls, sha256 = archive.sha256)
        binaries[_PLATFORMS[platform]] = "@plugin_shim_%s//:bin/shim" % platform
    _by_platform(name = "plugin_shim_binary", binaries = binaries)

shim = module_extension(
    implementation = _shim_impl,
    tag_classes = {
        "archive": tag_class(
            doc = "Takes the binary from a tarball that packaging/build made. Give one for each platform.",
            attrs = {
                "urls": attr.string_list(mandatory = True, allow_empty = False),
                "sha256": attr.string(mandatory = True, doc = "As in SHA256SUMS."),
            },
        ),
    },
)
