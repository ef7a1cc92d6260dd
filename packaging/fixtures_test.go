//go:build packaging

package packaging

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/plugin-shim/plugin-shim/e2e/harness"
)

const (
	module = "github.com/plugin-shim/plugin-shim"
	// The error that a long TMPDIR causes.
	unrecognized = "Unrecognized remote plugin message"
	longTmp      = 150
)

var architectures = []string{"amd64", "arm64"}

// gitEnv lets git commit, and shuts out the developer's settings.
var gitEnv = []string{
	"GIT_CONFIG_GLOBAL=/dev/null",
	"GIT_AUTHOR_NAME=test", "GIT_AUTHOR_EMAIL=test@example.invalid",
	"GIT_COMMITTER_NAME=test", "GIT_COMMITTER_EMAIL=test@example.invalid",
}

// developer makes a box with the caller's environment, and so with Go and its caches.
func developer(t *testing.T) *harness.Box {
	b := harness.New(t, 20)
	b.Env = os.Environ()
	b.Setenv(gitEnv...)
	return b
}

// fixture is a directory that a script makes at most once for all the tests.
type fixture struct {
	once sync.Once
	dir  string
	err  error
}

// make runs the script, with the directory to create as $0.
func (f *fixture) make(t *testing.T, name, script string, args ...string) string {
	t.Helper()
	stage := filepath.Dir(harness.Shim(t)) // removed when the tests end
	f.once.Do(func() {
		f.dir = filepath.Join(stage, name)
		cmd := exec.Command("sh", append([]string{"-ec", script, f.dir}, args...)...)
		cmd.Env = append(os.Environ(), gitEnv...)
		if out, err := cmd.CombinedOutput(); err != nil {
			f.err = fmt.Errorf("%s: %w\n%s", name, err, out)
		}
	})
	require.NoError(t, f.err)
	return f.dir
}

var repositoryFixture, distFixture fixture

// repository returns a git repository whose one commit is the work tree as it
// is now, so that tests which clone see uncommitted changes too.
func repository(t *testing.T) string {
	harness.Need(t, "git")
	return repositoryFixture.make(t, "repository", `
		git init --quiet --initial-branch=main "$0"
		git -C "$1" --git-dir="$0/.git" --work-tree=. add --all
		git -C "$0" commit --quiet --message=Snapshot
		git -C "$0" reset --quiet --hard`, harness.Root())
}

// cloneAndBuild builds the packages into $0 from a clone of $1. The clone
// borrows nfpm from the cache of the checkout $2.
const cloneAndBuild = `
	git clone --quiet "$1" "$0.clone"
	mkdir -p "$2/.cache"
	ln -s "$2/.cache" "$0.clone/.cache"
	"$0.clone/packaging/build" "$0"`

// dist returns the output of packaging/build.
func dist(t *testing.T) string {
	return distFixture.make(t, "dist", cloneAndBuild, repository(t), harness.Root())
}

// version is the version of the packages in dist.
func version(t *testing.T) string {
	return strings.TrimSpace(developer(t).Must(repository(t) + "/packaging/version").Stdout)
}

func debFile(t *testing.T, arch string) string {
	return fmt.Sprintf("%s/plugin-shim_%s-1_%s.deb", dist(t), version(t), arch)
}

func rpmFile(t *testing.T, arch string) string {
	return fmt.Sprintf("%s/plugin-shim-%s-1.%s.rpm", dist(t), version(t), machine(arch))
}

func tarball(t *testing.T, arch string) string {
	return fmt.Sprintf("%s/plugin-shim_%s_linux_%s.tar.gz", dist(t), version(t), arch)
}

func sourceTarball(t *testing.T) string {
	return fmt.Sprintf("%s/plugin-shim_%s_source.tar.gz", dist(t), version(t))
}

// machine is what rpm, Nix and qemu call a Go architecture.
func machine(arch string) string {
	return map[string]string{"amd64": "x86_64", "arm64": "aarch64"}[arch]
}

// unpack extracts a tarball in the box, and returns its prefix.
func unpack(t *testing.T, b *harness.Box, arch string) string {
	prefix := b.Mkdir(b.Root + "/" + arch)
	b.Must("tar", "-xzf", tarball(t, arch), "-C", prefix, "--strip-components=1")
	return prefix
}

// release returns the released binary for this machine.
func release(t *testing.T, b *harness.Box) string { return unpack(t, b, runtime.GOARCH) + "/bin/shim" }

// project makes an initialised Terraform project, outside the checkout, in
// which bare Terraform fails. Terraform is on its PATH.
func project(t *testing.T) *harness.Box {
	terraform := harness.Terraform(t)
	b := harness.NewAs(t, harness.Unprivileged(), longTmp)
	b.Setenv("PATH=" + filepath.Dir(terraform) + ":/usr/bin:/bin")
	b.Init(terraform, harness.LocalFile, harness.LocalProvider(t))
	bare := b.Run(terraform, "plan", "-no-color")
	require.NotZero(t, bare.Status)
	require.Contains(t, bare.Text(), unrecognized)
	return b
}

// apply runs the main job in a project. The command is a line of shell that
// stands for Terraform.
func apply(t *testing.T, b *harness.Box, command string) {
	t.Helper()
	require.NoError(t, os.RemoveAll(b.Path("hello.txt")))
	r := b.Must("sh", "-c", "export TF_LOG=debug SHIM_LOG=debug; "+command+" apply -no-color -auto-approve")
	require.Equal(t, "hello", b.Read("hello.txt"))
	requireRelayed(t, r.Stderr)
}

// readme runs the README's commands for Terraform, and doctor, in a project with the shim in bin.
func readme(t *testing.T, b *harness.Box, bin string) {
	t.Helper()
	_, cure, _ := strings.Cut(harness.CodeBlock(t, "README.md", "## The cure", "console"), "\n\n$ ")
	cure, output, _ := strings.Cut(cure, "\n")
	commands := cure + " -no-color\n" + harness.CodeBlock(t, "README.md", "## The policy", "sh")
	r := b.Must("sh", "-ec", "PATH="+bin+":$PATH\n"+commands+"\nshim doctor")
	require.Contains(t, r.Stdout, output)
	require.Equal(t, 2, strings.Count(r.Stdout, "No changes"), r.Text())
	require.Contains(t, b.Read("policy.toml"), `match = "hashicorp/local"`)
}

// requireRelayed checks that the provider's bytes went through the shim. The
// log is Terraform's, with TF_LOG and SHIM_LOG at debug.
func requireRelayed(t *testing.T, log string) {
	t.Helper()
	require.Regexp(t, `the plugin has ended: .*spliced=[1-9]`, log)
}

// requireFiltered is requireRelayed for an apply under a policy, in which shim reads the replies and so can't splice.
func requireFiltered(t *testing.T, log string) {
	t.Helper()
	require.Regexp(t, `the plugin has ended: .*copied=[1-9]`, log)
	require.NotRegexp(t, `spliced=[1-9]`, log)
}
