//go:build packaging

package packaging

import (
	"io"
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

// mainJob tries a shim that is installed under a prefix, in both ways.
func mainJob(t *testing.T, prefix string) {
	b := project(t)
	shim := prefix + "/bin/shim"
	assert.Equal(t, "shim "+version(t)+"\n", b.Must(shim, "version").Stdout)
	apply(t, b, shim+" run -- terraform")
	readme(t, b, prefix+"/bin")
	apply(t, b, "PATH="+prefix+"/lib/plugin-shim/bin:$PATH TF_PLUGIN_WRAPPER="+shim+" terraform")
}

func TestTarballRunsTheMainJob(t *testing.T) {
	t.Parallel()
	mainJob(t, unpack(t, harness.New(t, 20), runtime.GOARCH))
}

// TestInstallOnThisMachine changes /usr for a moment, so nothing runs beside it.
func TestInstallOnThisMachine(t *testing.T) {
	if os.Getenv("CI") == "" && os.Getenv("PACKAGING_INSTALL") == "" {
		harness.Skip(t, "%s", "installs packages on this machine: set PACKAGING_INSTALL=1 to allow it")
	}
	harness.NeedRoot(t)

	older := olderPackages(t)
	t.Run("deb", func(t *testing.T) {
		installAndRemove(t, []string{harness.Need(t, "dpkg")}, documentedFlag(t, "dpkg"),
			[]string{older + "/plugin-shim_0.0.1-1_" + runtime.GOARCH + ".deb", debFile(t, runtime.GOARCH)},
			"--remove", "--purge")
	})
	t.Run("rpm", func(t *testing.T) {
		// A database of its own, since the machine may have none.
		installAndRemove(t, []string{harness.Need(t, "rpm"), "--dbpath", t.TempDir()}, documentedFlag(t, "rpm"),
			[]string{older + "/plugin-shim-0.0.1-1." + machine(runtime.GOARCH) + ".rpm", rpmFile(t, runtime.GOARCH)},
			"--erase")
	})
}

// olderPackages returns a directory with the same source's packages, as version 0.0.1.
func olderPackages(t *testing.T) string {
	b := developer(t)
	b.Must("git", "clone", "--quiet", repository(t), "clone")
	b.Must("ln", "-s", b.Mkdir(harness.Root()+"/.cache"), "clone/.cache")
	b.Must(harness.Need(t, "make"), "-C", "clone", "packages", "VERSION=0.0.1")
	return b.Path("clone/dist")
}

// documentedFlag returns the flag with which the manual installs a package.
func documentedFlag(t *testing.T, manager string) string {
	flags := matches(`sudo `+manager+` (\S+) dist/`, read(t, "../docs/install.md"))
	require.Len(t, flags, 1)
	return flags[0]
}

// installAndRemove installs the first package, upgrades to the second, and then takes each step of the removal.
func installAndRemove(t *testing.T, manager []string, install string, packages []string, removal ...string) {
	b := harness.New(t, 20)
	b.Setenv("PATH=/usr/sbin:/usr/bin:/sbin:/bin")
	manage := func(args ...string) []string { return slices.Concat(manager, args) }
	// Every file of the package has "shim" in its path, as TestDebContents shows.
	traces := func() string {
		return b.Must("find", "/etc", "/usr/bin", "/usr/lib", "/usr/share", "-xdev", "-path", "*shim*").Stdout
	}
	before := traces()
	if strings.Contains(before, "/usr/bin/shim\n") {
		harness.Skip(t, "%s", "/usr/bin/shim exists, and would be replaced")
	}

	t.Cleanup(func() { b.Run(manage(removal[len(removal)-1], "plugin-shim")...) })
	b.Must(manage(install, packages[0])...)
	assert.Equal(t, "shim 0.0.1\n", b.Must("shim", "version").Stdout)
	user := project(t)
	host := user.Start("shim", "run", "--wrapper=env", "--", harness.Terraform(t), "apply", "-no-color")
	for !strings.Contains(host.Line(), "Only 'yes' will be accepted") {
	}
	b.Must(manage(install, packages[1])...)
	_, _ = io.WriteString(host.Input, "yes\n")
	require.Zero(t, host.Status(), "an apply that was under way: %s", &host.Errors)

	mainJob(t, "/usr")
	assert.Contains(t, b.Must(harness.Need(t, "man"), "shim").Stdout, "TF_PLUGIN_WRAPPER")
	t.Run("login", func(t *testing.T) { harness.EachHost(t, tryALoginShell) })

	for _, step := range removal {
		b.Must(manage(step, "plugin-shim")...)
		argv := loginShell(user, harness.Terraform(t), "command -v terraform")
		assert.Equal(t, harness.Result{Stdout: "/usr/local/bin/terraform\n"}, user.Run(argv...), step)
	}
	assert.Equal(t, before, traces())
}

// loginShell runs a script in a real login shell, for which the host is installed in /usr/local/bin.
func loginShell(b *harness.Box, host, script string) []string {
	return []string{
		harness.Need(b.T, "bwrap"), "--dev-bind", "/", "/", "--ro-bind", filepath.Dir(host), "/usr/local/bin",
		"bash", "--login", "-ec", script,
	}
}

func tryALoginShell(t *testing.T, host string) {
	b, name := harness.NewAs(t, harness.Unprivileged(), longTmp), filepath.Base(host)
	b.Init(host, harness.Require("local")+harness.LocalFile, harness.LocalProvider(t))
	assert.Contains(t, b.Run(loginShell(b, host, name+" plan -no-color")...).Text(), unrecognized)
	r := b.Must(loginShell(b, host, "export TF_PLUGIN_WRAPPER=/usr/bin/shim; "+name+" plan; shim doctor")...)
	assert.Regexp(t, "1 to add.*Healthy", r.Text())
}
