//go:build packaging

package packaging

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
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

func TestBazelExample(t *testing.T) {
	t.Parallel()
	install := developer(t).Run(harness.Root()+"/scripts/tool", "--with-deps", "bazel=9.0.0")
	if install.Status != 0 {
		harness.Skip(t, "%s", install.Stderr)
	}
	home := strings.TrimSpace(install.Stdout)

	b := harness.New(t, 20)
	b.Setenv("JAVA_HOME="+home+"/lib/jvm", "PATH="+filepath.Dir(release(t, b))+":/usr/bin:/bin")
	b.Must("cp", "-R", repository(t)+"/packaging/bazel", ".")
	b.Dir = b.Path("bazel/example")
	b.Must("cp", "-R", harness.Terraform(t), harness.LocalProvider(t), b.Mkdir("tools"))

	// An output base as long as the default one in a home directory.
	base := b.Root + "/home/.cache/bazel/_bazel_user/" + strings.Repeat("0", 32)
	t.Cleanup(func() { b.Run("chmod", "-R", "u+w", base) })
	start := []string{home + "/bin/bazel", "--output_base=" + base, "--bazelrc=" + offlineBazel(b, home)}
	bazel := func(args ...string) []string { return append(start[:len(start):len(start)], args...) }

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

	requireRelayed(t, b.Read("bazel-testlogs/policy_test/test.log"))
	b.Write("policy.toml", strings.Replace(b.Read("policy.toml"), "create", "read", 1))

	r = b.Run(bazel("test", "--keep_going", "--test_output=summary", "//:bare_test", "//:bare_hello", "//:policy_test")...)
	assert.Regexp(t, `hashicorp/local was stopped, as its policy denied writing \S+/out`,
		harness.Result{Stdout: b.Read("bazel-testlogs/policy_test/test.log")}.Text())
	assert.NotZero(t, r.Status)
	assert.Regexp(t, `//:bare_test +FAILED`, r.Stdout)
	assert.Contains(t, harness.Result{Stdout: b.Read("bazel-testlogs/bare_test/test.log")}.Text(), unrecognized)
	assert.Contains(t, r.Stderr, "Executing genrule //:bare_hello failed")
	assert.Contains(t, r.Text(), unrecognized)

	// With no shim on PATH, the binary has to come from a tarball.
	b.Setenv("PATH=/usr/bin:/bin")
	file := tarball(t, runtime.GOARCH)
	b.Write("MODULE.bazel", b.Read("MODULE.bazel")+fmt.Sprintf(
		"shim = use_extension('@plugin_shim//:extensions.bzl', 'shim')\nshim.archive(urls = ['file://%s'], sha256 = '%x')\n",
		file, sha256.Sum256([]byte(b.Read(file)))))
	r = b.Must(bazel("run", "--distdir="+dist(t), "@plugin_shim//:shim", "--", "version")...)
	assert.Equal(t, "shim "+version(t)+"\n", r.Stdout)
}
