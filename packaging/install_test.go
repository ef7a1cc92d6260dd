//go:build packaging

package packaging

import (
	"os"
	"runtime"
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

	t.Run("deb", func(t *testing.T) {
		dpkg := harness.Need(t, "dpkg")
		installAndRemove(t, []string{dpkg}, debFile(t, runtime.GOARCH), "--remove", "--status")
	})
	t.Run("rpm", func(t *testing.T) {
		// A database of its own, since the machine may have none.
		rpm := []string{harness.Need(t, "rpm"), "--dbpath", t.TempDir()}
		installAndRemove(t, rpm, rpmFile(t, runtime.GOARCH), "--erase", "--query")
	})
}

func installAndRemove(t *testing.T, manager []string, file, remove, query string) {
	b := harness.New(t, 20)
	b.Setenv("PATH=/usr/sbin:/usr/bin:/sbin:/bin")
	manage := func(args ...string) harness.Result { return b.Run(append(manager, args...)...) }
	// Every file of the package has "shim" in its path, as TestDebContents shows.
	traces := func() string {
		return b.Must("find", "/etc", "/usr/bin", "/usr/lib", "/usr/share", "-xdev", "-path", "*shim*").Stdout
	}
	before := traces()
	if strings.Contains(before, "/usr/bin/shim\n") {
		harness.Skip(t, "%s", "/usr/bin/shim exists, and would be replaced")
	}

	t.Cleanup(func() { manage(remove, "plugin-shim") })
	r := manage("--install", file)
	require.Zero(t, r.Status, r.Text())
	require.Zero(t, manage(query, "plugin-shim").Status)
	mainJob(t, "/usr")
	assert.Contains(t, b.Must(harness.Need(t, "man"), "shim").Stdout, "TF_PLUGIN_WRAPPER")

	r = manage(remove, "plugin-shim")
	require.Zero(t, r.Status, r.Text())
	assert.NotZero(t, manage(query, "plugin-shim").Status)
	assert.Equal(t, before, traces())
}
