//go:build packaging

package packaging

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/plugin-shim/plugin-shim/e2e/harness"
)

// offlineBazel writes a bazelrc under which Bazel needs no registry: each module
// that Bazel itself depends on becomes a stub.
func offlineBazel(b *harness.Box, home string) string {
	stubs := b.Root + "/stubs/"
	rc := "common --registry=file://" + b.Mkdir(b.Root+"/registry") +
		" --repository_disable_download --lockfile_mode=off --incompatible_autoload_externally=" +
		" --host_platform=@@platforms//host\n" +
		"build --sandbox_add_mount_pair=" + home + "\n" // the sandbox hides /tmp, where a checkout may be
	for _, name := range strings.Fields(
		"rules_license buildozer platforms zlib protobuf rules_java rules_cc rules_python rules_shell apple_support") {
		b.Write(stubs+name+"/MODULE.bazel", fmt.Sprintf("module(name = %q)", name))
		rc += "common --override_module=" + name + "=" + stubs + name + "\n"
	}
	const public = "package(default_visibility = ['//visibility:public'])\n"
	for setting, values := range map[string]string{
		"os":  "linux windows osx macos freebsd openbsd",
		"cpu": "x86_64 x86_32 arm arm64 aarch64 ppc ppc64le s390x mips64 riscv64",
	} {
		b.Write(stubs+"platforms/"+setting+"/BUILD", public+fmt.Sprintf(
			"constraint_setting(name = %[1]q)\n"+
				"[constraint_value(name = v, constraint_setting = %[1]q) for v in %[2]q.split(' ')]",
			setting, values))
	}
	b.Write(stubs+"platforms/host/constraints.bzl",
		"HOST_CONSTRAINTS = ['@platforms//os:linux', '@platforms//cpu:"+machine(runtime.GOARCH)+"']")
	b.Write(stubs+"platforms/host/BUILD", "load(':constraints.bzl', 'HOST_CONSTRAINTS')\n"+public+
		"platform(name = 'host', constraint_values = HOST_CONSTRAINTS)")
	b.Write(stubs+"rules_shell/shell/BUILD", "")
	b.Write(stubs+"rules_shell/shell/sh_binary.bzl", "def sh_binary(name, **_):\n    native.filegroup(name = name)")
	return b.Write(b.Root+"/offline.bazelrc", rc)
}

// withBazel returns a box that has shim on PATH, and a function that makes Bazel's command lines.
func withBazel(t *testing.T) (*harness.Box, func(args ...string) []string) {
	install := developer(t).Run(harness.Root()+"/scripts/tool", "--with-deps", "bazel=9.0.0")
	if install.Status != 0 {
		harness.Skip(t, "%s", install.Stderr)
	}
	home := strings.TrimSpace(install.Stdout)
	b := harness.New(t, 20)
	b.Setenv("JAVA_HOME="+home+"/lib/jvm", "PATH="+filepath.Dir(release(t, b))+":/usr/bin:/bin")

	// An output base as long as the default one in a home directory.
	base := b.Root + "/home/.cache/bazel/_bazel_user/" + strings.Repeat("0", 32)
	t.Cleanup(func() { b.Run("chmod", "-R", "u+w", base) })
	start := []string{home + "/bin/bazel", "--output_base=" + base, "--bazelrc=" + offlineBazel(b, home)}
	return b, func(args ...string) []string { return slices.Concat(start, args) }
}

func TestBazelExample(t *testing.T) {
	t.Parallel()
	b, bazel := withBazel(t)
	b.Must("cp", "-R", repository(t)+"/packaging/bazel", ".")
	b.Dir = b.Path("bazel/example")
	b.Must("cp", "-R", harness.Terraform(t), harness.LocalProvider(t), b.Mkdir("tools"))

	// The probe shows that the example's settings give an action no network.
	b.Write("probe/BUILD", `genrule(name = "net", outs = ["net.txt"], cmd = "readlink /proc/self/ns/net >$@")`)
	r := b.Must(bazel("test", "--test_env=TF_LOG=debug", "--test_env=SHIM_LOG=debug", "//...")...)
	assert.Contains(t, r.Stderr, "linux-sandbox")
	assert.Equal(t, "hello", b.Read("bazel-bin/hello.txt"))
	requireRelayed(t, b.Read("bazel-testlogs/apply_test/test.log"))
	requireRelayed(t, b.Read("bazel-testlogs/script_test/test.log"))
	ours, err := os.Readlink("/proc/self/ns/net")
	require.NoError(t, err)
	assert.NotEqual(t, ours+"\n", b.Read("bazel-bin/probe/net.txt"))

	requireFiltered(t, b.Read("bazel-testlogs/policy_test/test.log"))
	b.Write("policy.toml", strings.Replace(b.Read("policy.toml"), "create", "read", 1))

	r = b.Run(bazel("test", "--keep_going", "--test_output=summary", "//:bare_test", "//:bare_hello", "//:policy_test")...)
	assert.Regexp(t, `hashicorp/local was stopped, as its policy denied writing \S+/out`,
		harness.Result{Stdout: b.Read("bazel-testlogs/policy_test/test.log")}.Text())
	assert.NotZero(t, r.Status)
	assert.Regexp(t, `//:bare_test +FAILED`, r.Stdout)
	assert.Contains(t, harness.Result{Stdout: b.Read("bazel-testlogs/bare_test/test.log")}.Text(), unrecognized)
	assert.Contains(t, r.Stderr, "Executing genrule //:bare_hello failed")
	assert.Contains(t, r.Text(), unrecognized)

	b.Write(".bazelrc", b.Read(".bazelrc")+harness.CodeBlock(t, "docs/bazel.md", "with no change to a BUILD file", "text"))
	b.Must(bazel("test", "//:bare_test")...)
}

// userRules are a script with runfiles, as sh_binary makes, and a rule that takes its program as one file.
const userRules = `
def _script(ctx):
    script = ctx.actions.declare_file(ctx.label.name)
    ctx.actions.symlink(output = script, target_file = ctx.file.src, is_executable = True)
    return [
        DefaultInfo(executable = script, runfiles = ctx.runfiles(ctx.files.data)),
        RunEnvironmentInfo(environment = {"OWN": "own"}),
    ]

script = rule(
    implementation = _script,
    attrs = {"src": attr.label(allow_single_file = True), "data": attr.label_list(allow_files = True)},
    executable = True,
)

# The copy has no way back to Bazel's tree, as on a remote machine.
def _one_file(ctx):
    ctx.actions.run_shell(
        command = "cp -L $1 copy && ./apply.sh copy $2.scratch >$2 && ! ls -d $2.scratch/tmp.*",
        arguments = [ctx.file.program.path, ctx.outputs.out.path],
        inputs = [ctx.file.program] + ctx.files.srcs,
        outputs = [ctx.outputs.out],
    )

one_file = rule(
    implementation = _one_file,
    attrs = {
        "program": attr.label(allow_single_file = True, cfg = "exec"),
        "srcs": attr.label_list(allow_files = True),
        "out": attr.output(),
    },
)
`

const userTargets = `
load("@plugin_shim//:defs.bzl", "shim_binary", "shim_test")
load(":rules.bzl", "one_file", "script")

script(name = "host", src = "host.sh", data = ["word"])
shim_binary(name = "wrapped", host = ":host", data = ["main.tf"], env = {"GIVEN": "it's $$HOME $(rootpath main.tf)"})
genrule(name = "tool", outs = ["tool.txt"], cmd = "$(execpath :wrapped) >$@", tools = [":wrapped"])
shim_test(name = "test", host = ":host", env = {"GIVEN": "tested"})

shim_binary(
    name = "terraform",
    host = "tools/terraform",
    policy = "policy.toml",
    env = {"TF_LOG": "debug", "SHIM_LOG": "debug"},
)
one_file(
    name = "toolchain",
    program = ":terraform",
    srcs = ["apply.sh", "main.tf"] + glob(["tools/plugins/**"]),
    out = "toolchain.txt",
)

[platform(name = cpu, constraint_values = ["@@platforms//os:linux", "@@platforms//cpu:" + cpu])
 for cpu in ["x86_64", "aarch64", "s390x"]]
`

func TestBazelInAUsersWorkspace(t *testing.T) {
	t.Parallel()
	b, bazel := withBazel(t)
	setUp := strings.NewReplacer(
		"https://"+module+".git", repository(t),
		"COMMIT", strings.TrimSpace(b.Must("git", "-C", repository(t), "rev-parse", "HEAD").Stdout),
	).Replace(harness.CodeBlock(t, "docs/bazel.md", "## Set up", "starlark"))
	b.Write("MODULE.bazel", setUp)
	b.Write("rules.bzl", userRules)
	b.Write("BUILD", userTargets)
	b.Write("word", "found")
	b.Script("host.sh", `set -e; one=$(cat "$0.runfiles/_main/word") two=$(cat "$RUNFILES_DIR/_main/word")
		echo "$one $two ${OWN:-} $GIVEN"`)
	for _, file := range []string{".bazelrc", "apply.sh", "main.tf", "policy.toml"} {
		b.Must("cp", repository(t)+"/packaging/bazel/example/"+file, ".")
	}
	b.Must("cp", "-R", harness.Terraform(t), harness.LocalProvider(t), b.Mkdir("tools"))

	r := b.Must(bazel("test", "--experimental_ui_max_stdouterr_bytes=-1", "//...")...)
	assert.Equal(t, "found found  it's $HOME ./main.tf\n", b.Read("bazel-bin/tool.txt"))
	assert.Contains(t, b.Read("bazel-testlogs/test/test.log"), "found found own tested\n")
	assert.Equal(t, "hello", b.Read("bazel-bin/toolchain.txt"))
	requireFiltered(t, r.Stderr)
	assert.Equal(t, "found found own it's $HOME ./main.tf\n", b.Must(bazel("run", "//:wrapped")...).Stdout)

	// From here on the module is a copy in the workspace. With no shim on PATH, the binary has to come from a tarball.
	b.Must("cp", "-R", repository(t)+"/packaging/bazel", b.Mkdir("third_party"))
	b.Write(".bazelignore", "third_party")
	b.Setenv("PATH=/usr/bin:/bin")
	setUp = "bazel_dep(name = 'plugin_shim', version = '0.1.0')\n" + // as the last release's manual has it
		"local_path_override(module_name = 'plugin_shim', path = 'third_party/bazel')\n" +
		"shim = use_extension('@plugin_shim//:extensions.bzl', 'shim')\n"
	for _, arch := range []string{"arm64", "amd64"} {
		file := tarball(t, arch)
		setUp += fmt.Sprintf("shim.archive(urls = ['file://%s'], sha256 = '%x')\n", file, sha256.Sum256([]byte(b.Read(file))))
	}
	b.Write("MODULE.bazel", setUp)
	b.Write(".bazelrc", b.Read(".bazelrc")+"common --distdir="+dist(t)+"\n")
	b.Must(bazel("build", "//...")...)
	for _, arch := range architectures {
		b.Must(bazel("build", "--platforms=//:"+machine(arch), "//:wrapped")...)
		binaries, _ := filepath.Glob(b.Path("bazel-bin/wrapped.runfiles/*/bin/shim"))
		require.Len(t, binaries, 1)
		assert.True(t, b.Read(unpack(t, b, arch)+"/bin/shim") == b.Read(binaries[0]), arch)
	}
	r = b.Run(bazel("build", "--platforms=//:s390x", "//:wrapped")...)
	assert.Contains(t, r.Stderr, "no shim.archive() in MODULE.bazel is built for this platform")

	b.Write("MODULE.bazel", setUp+"shim.archive(urls = ['file:///plugin-shim_9.9.9_linux_amd64.tar.gz'], sha256 = '')\n")
	assert.Contains(t, b.Run(bazel("build", "//:wrapped")...).Stderr, "is given twice for linux_amd64")
}
