// Package harness gives the end-to-end tests real programs, scratch
// directories and a second user.
package harness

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
)

// stage holds the programs under test, where every user can run them.
var stage string

// Main is the TestMain of a package that uses the harness.
func Main(m *testing.M) {
	var err error
	if stage, err = os.MkdirTemp("/tmp", "stage"); err == nil {
		err = os.Chmod(stage, 0o755)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	status := m.Run()
	_ = os.RemoveAll(stage)
	removeAliases()
	os.Exit(status)
}

// removeAliases takes away the links to boxes that are gone, which shim itself
// keeps for a month.
func removeAliases() {
	links, _ := filepath.Glob("/tmp/plugin-shim-*/*")
	for _, link := range links {
		target, _ := os.Readlink(link)
		if _, err := os.Stat(link); err != nil && strings.HasPrefix(target, "/tmp/"+boxPrefix) {
			_ = os.Remove(link)
		}
	}
}

// Root is the top of the repository.
func Root() string {
	_, file, _, _ := runtime.Caller(0)
	return filepath.Join(file, "../../..")
}

// Skip skips a test that this machine can't run. In CI it fails instead.
func Skip(t testing.TB, format string, why string) {
	t.Helper()
	if os.Getenv("CI") != "" {
		t.Fatalf("CI must not skip: "+format, why)
	}
	t.Skipf(format, why)
}

// Need returns the path of a program on PATH, or skips.
func Need(t testing.TB, program string) string {
	t.Helper()
	path, err := exec.LookPath(program)
	if err != nil {
		Skip(t, "%s is not installed", program)
	}
	return path
}

// NeedRoot skips unless the tests run as root.
func NeedRoot(t testing.TB) {
	t.Helper()
	if os.Geteuid() != 0 {
		Skip(t, "%s", "needs root")
	}
}

var staged sync.Map // name → func() (string, error)

// once calls build once for each name, with the path that it has to create.
func once(name string, build func(path string) ([]byte, error)) (string, error) {
	f, _ := staged.LoadOrStore(name, sync.OnceValues(func() (string, error) {
		path := filepath.Join(stage, name)
		if out, err := build(path); err != nil {
			return "", fmt.Errorf("%s: %w\n%s", name, err, out)
		}
		return path, nil
	}))
	return f.(func() (string, error))()
}

// Build runs `go build ARGS` in a directory of the repository, once for each
// name, and returns the static program. Its file is called name.
func Build(t testing.TB, name, dir string, args ...string) string {
	t.Helper()
	path, err := once(name, func(path string) ([]byte, error) {
		cmd := exec.Command("go", append([]string{"build", "-ldflags=-s -w", "-o", path}, args...)...)
		cmd.Dir, cmd.Env = filepath.Join(Root(), dir), append(os.Environ(), "CGO_ENABLED=0")
		return cmd.CombinedOutput()
	})
	require.NoError(t, err)
	return path
}

// Shim returns the binary under test.
func Shim(t testing.TB) string { return Build(t, "shim", "cmd/shim") }

// Tool returns the directory of a conda-forge package such as
// "terraform=1.3.9", or skips. Its files must not be changed.
func Tool(t testing.TB, spec string) string {
	t.Helper()
	path, err := once(strings.Replace(spec, "=", "-", 1), func(path string) ([]byte, error) {
		var stderr strings.Builder
		install := exec.Command(filepath.Join(Root(), "scripts/tool"), spec)
		install.Stderr = &stderr
		dir, err := install.Output()
		if err != nil {
			return []byte(stderr.String()), err
		}
		const linkOrCopy = `cp -al "$0" "$1" || { rm -rf "$1" && cp -a "$0" "$1"; }`
		return exec.Command("sh", "-c", linkOrCopy, strings.TrimSpace(string(dir)), path).CombinedOutput()
	})
	if err != nil {
		Skip(t, "%s", err.Error())
	}
	return path
}
